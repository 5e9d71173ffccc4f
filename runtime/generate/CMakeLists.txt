# Like vkd-run, it has the libraries linked in.
add_executable(vkd-generate main.cpp media.cpp options.cpp)
set_target_properties(vkd-generate PROPERTIES UNITY_BUILD ON
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(vkd-generate PRIVATE vkd_text_objects vkd_runner_objects vkd_objects
                                           vkd_sndfile vkd_exif)
