find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(vkd_tests barriers_test.cpp launch_test.cpp npy_test.cpp scalars_test.cpp
                         selection_test.cpp tensors_test.cpp ../runner/npy.cpp)
target_include_directories(vkd_tests PRIVATE ../runner)
target_link_libraries(vkd_tests PRIVATE vkd_objects GTest::gtest_main)
gtest_discover_tests(vkd_tests)

# Through the shared library and the header alone, in C, on a file of the first format version.
enable_language(C)
add_executable(vkd_c_api_test c_api_test.c)
target_link_libraries(vkd_c_api_test PRIVATE vkdelegate)
set(saved ${PROJECT_SOURCE_DIR}/tests/formats/v1.vkd)
add_test(NAME CApi COMMAND vkd_c_api_test ${saved})

add_executable(vkd_replay_test replay_test.cpp)
target_compile_definitions(vkd_replay_test PRIVATE VKD_SAVED_PROGRAM="${saved}")
target_link_libraries(vkd_replay_test PRIVATE vkdelegate GTest::gtest_main ${CMAKE_DL_LIBS})
gtest_discover_tests(vkd_replay_test)
