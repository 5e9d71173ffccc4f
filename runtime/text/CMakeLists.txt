set(sources
    api chat conversation decoder description embedding methods model rules sound speech stops
    unicode vision writing
    jinja/builtins jinja/interpreter jinja/operators jinja/printing jinja/strings jinja/value
    tokens/added_tokens tokens/normalizers tokens/pattern tokens/splitters tokens/tokenizer
    tokens/vocabulary)
list(TRANSFORM sources APPEND .cpp)
add_library(vkd_text_objects OBJECT ${sources} resampling.cpp)
set_target_properties(vkd_text_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 15)
set_source_files_properties(resampling.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                      COMPILE_OPTIONS "${for_speed}")
target_compile_definitions(vkd_text_objects PRIVATE VKD_TEXT_BUILDING)
target_include_directories(vkd_text_objects PUBLIC ../include PRIVATE . ../src)
target_include_directories(vkd_text_objects SYSTEM PUBLIC ${headers})
target_link_libraries(vkd_text_objects PUBLIC vkd_pcre2 vkd_utf8proc vkd_speexdsp)

add_library(vkdelegate_text SHARED)
add_library(vkdelegate::text ALIAS vkdelegate_text)
target_link_libraries(vkdelegate_text PUBLIC vkdelegate PRIVATE vkd_text_objects)
set_target_properties(vkdelegate_text PROPERTIES EXPORT_NAME text BUILD_WITH_INSTALL_RPATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
export_only_the_api(vkdelegate_text vkd_text_objects)
