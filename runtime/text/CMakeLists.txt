# The text library and vkd-generate. Without their packages, the rest is still built.
set(needs pcre2-8:pcre2.h:libpcre2-dev utf8proc:utf8proc.h:libutf8proc-dev
          speexdsp:speex/speex_resampler.h:libspeexdsp-dev :nlohmann/json.hpp:nlohmann-json3-dev
          sndfile:sndfile.hh:libsndfile1-dev :stb/stb_image.h:libstb-dev
          exif:libexif/exif-data.h:libexif-dev)
if(CMAKE_CROSSCOMPILING AND NOT CMAKE_FIND_ROOT_PATH AND NOT CMAKE_PREFIX_PATH)
  return()  # since this machine's own libraries would be found
endif()
set(lacking)
foreach(need IN LISTS needs)
  string(REGEX MATCH "(.*):(.*):(.*)" _ ${need})
  set(library ${CMAKE_MATCH_1})
  set(package ${CMAKE_MATCH_3})
  find_path(VKD_INCLUDE_${package} ${CMAKE_MATCH_2})
  list(APPEND includes ${VKD_INCLUDE_${package}})
  if(library)
    find_library(VKD_LIBRARY_${library} ${library})
  endif()
  if(NOT VKD_INCLUDE_${package} OR (library AND NOT VKD_LIBRARY_${library}))
    string(APPEND lacking " ${package}")
  endif()
endforeach()
if(lacking)
  if(VKD_BUILD_TESTS OR VKD_BUILD_FUZZERS)
    set(severity FATAL_ERROR)
  else()
    set(severity WARNING)
  endif()
  message(${severity} "The text library needs these packages (by their Debian names):${lacking}")
  return()
endif()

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
                                                      COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
target_compile_definitions(vkd_text_objects PRIVATE VKD_TEXT_BUILDING)
target_include_directories(vkd_text_objects PUBLIC ../include PRIVATE . ../src)
target_include_directories(vkd_text_objects SYSTEM PUBLIC ${includes})
target_link_libraries(vkd_text_objects PUBLIC ${VKD_LIBRARY_pcre2-8} ${VKD_LIBRARY_utf8proc}
                                              ${VKD_LIBRARY_speexdsp})

add_library(vkdelegate_text SHARED)
add_library(vkdelegate::text ALIAS vkdelegate_text)
target_link_libraries(vkdelegate_text PUBLIC vkdelegate PRIVATE vkd_text_objects)
set_target_properties(vkdelegate_text PROPERTIES EXPORT_NAME text
                      INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
export_only_the_api(vkdelegate_text vkd_text_objects)

set(sources main media options)
list(TRANSFORM sources REPLACE ".+" "../generate/\\0.cpp")
add_executable(vkd-generate ${sources})
set_target_properties(vkd-generate PROPERTIES UNITY_BUILD ON
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(vkd-generate PRIVATE vkd_text_objects vkd_runner_objects vkd_objects
                                           ${VKD_LIBRARY_sndfile} ${VKD_LIBRARY_exif})
if(MINGW)
  target_link_options(vkd-generate PRIVATE -municode)
endif()
