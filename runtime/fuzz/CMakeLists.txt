# The tests use these too.
add_library(vkd_fuzz_objects OBJECT exercise.cpp null_vulkan.cpp targets.cpp text_target.cpp)
set_target_properties(vkd_fuzz_objects PROPERTIES UNITY_BUILD ON)
target_include_directories(vkd_fuzz_objects PUBLIC .)
target_link_libraries(vkd_fuzz_objects PUBLIC vkd_runner_objects vkd_text_objects)

if(VKD_BUILD_FUZZERS)
  foreach(target program npy text)
    add_executable(fuzz-${target} main.cpp)
    target_compile_definitions(fuzz-${target} PRIVATE VKD_FUZZ_TARGET=fuzz_${target})
    target_link_libraries(fuzz-${target} PRIVATE vkd_fuzz_objects vkd_runner_objects
                                                 vkd_text_objects vkd_objects)
    target_link_options(fuzz-${target} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()
