find_package(GTest REQUIRED)

# Two programs and not one test each, since starting a driver takes longer than most tests do.
add_executable(vkd_unit_tests barriers_test.cpp damage_test.cpp devices_test.cpp heaps_test.cpp
                              launch_test.cpp npy_test.cpp scalars_test.cpp selection_test.cpp
                              tensors_test.cpp)
add_executable(vkd_device_tests api_test.cpp faults_test.cpp faulty_vulkan.cpp frame_test.cpp
                                loading_test.cpp own_device_test.cpp)
foreach(tests vkd_unit_tests vkd_device_tests)
  set_target_properties(${tests} PROPERTIES UNITY_BUILD ON)
  target_compile_definitions(${tests} PRIVATE VKD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${tests} PRIVATE -Wno-missing-field-initializers -Wno-dangling-else)
  target_link_libraries(${tests} PRIVATE vkd_fuzz_objects vkd_runner_objects vkd_objects
                                         vkd_text_objects GTest::gtest_main)
endforeach()
add_test(NAME Units COMMAND vkd_unit_tests)
add_test(NAME FaultsOnTheNullDriver COMMAND vkd_device_tests --gtest_filter=NullFaults.*)
add_test(NAME Device COMMAND vkd_device_tests --gtest_filter=-NullFaults.*)

# Through the shared library and the header alone, in C, on a file of the first format version.
enable_language(C)
add_executable(vkd_c_api_test c_api_test.c)
target_link_libraries(vkd_c_api_test PRIVATE vkdelegate)
set(saved ${PROJECT_SOURCE_DIR}/tests/formats/v1.vkd)
add_test(NAME CApi COMMAND vkd_c_api_test ${saved})

add_executable(vkd_replay_test replay_test.cpp)
target_compile_definitions(vkd_replay_test PRIVATE VKD_SAVED_PROGRAM="${saved}")
target_link_libraries(vkd_replay_test PRIVATE vkdelegate GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME Replay COMMAND vkd_replay_test)

set(prefix "${CMAKE_CURRENT_BINARY_DIR}/an installation")
add_test(NAME Install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
add_test(
  NAME Example
  COMMAND
    ${CMAKE_CTEST_COMMAND} --build-and-test ${PROJECT_SOURCE_DIR}/examples/c example
    --build-generator ${CMAKE_GENERATOR} --build-options -DCMAKE_PREFIX_PATH=${prefix}
    "-DCMAKE_C_FLAGS=${CMAKE_C_FLAGS} -Wall -Wextra -Wpedantic -Werror"
    --test-command example ${saved} accumulate)
set_tests_properties(Install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(Example PROPERTIES FIXTURES_REQUIRED installed
                     PASS_REGULAR_EXPRESSION "output_0: float32 .4., starts with 2\n")

set(driver /usr/share/vulkan/icd.d/lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json)
if(DEFINED ENV{VKD_TEST_GPU})
  set(driver $ENV{VKD_TEST_GPU})
endif()
# Real drivers keep memory until the process ends, so leaks are looked for on the null driver.
set_tests_properties(
  Device CApi Replay Example
  PROPERTIES ENVIRONMENT "VK_ICD_FILENAMES=${driver};ASAN_OPTIONS=detect_leaks=0")
set_property(TEST Device APPEND PROPERTY ENVIRONMENT VKD_VALIDATE=1)
