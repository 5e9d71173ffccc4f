# Compiles the libraries that the runtime and the text library use, as far as they are used.

if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
include(FetchContent)
enable_language(C)

# Sets `from` to the sources' folder. Nothing of their own build is added to ours.
macro(fetch name)
  string(TOUPPER ${name} upper)
  if(VKD_SOURCES)
    set(FETCHCONTENT_SOURCE_DIR_${upper} ${VKD_SOURCES}/${name})
  endif()
  FetchContent_Declare(${name} ${ARGN} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  set(from ${${name}_SOURCE_DIR})
endmacro()

# Defines vkd_NAME from the C files that `prefix` and each of the further arguments name.
function(bundle name includes prefix)
  list(TRANSFORM ARGN REPLACE ".+" "${prefix}\\0.c")
  add_library(vkd_${name} STATIC ${ARGN})
  # Without this project's warnings.
  set_target_properties(vkd_${name} PROPERTIES COMPILE_OPTIONS "" C_VISIBILITY_PRESET hidden)
  target_include_directories(vkd_${name} SYSTEM PUBLIC ${includes})
endfunction()

fetch(zstd URL https://github.com/facebook/zstd/releases/download/v1.5.7/zstd-1.5.7.tar.gz
      URL_HASH SHA256=eb33e51f49a15e023950cd7825ca74a4a2b43db8354825ac24fc1b7ee09e6fa3)
bundle(zstd ${from}/lib ${from}/lib/ common/entropy_common common/error_private common/fse_decompress
       common/xxhash common/zstd_common decompress/huf_decompress decompress/zstd_ddict
       decompress/zstd_decompress decompress/zstd_decompress_block)
# With one variant of each of the decoder's loops.
target_compile_definitions(
  vkd_zstd PRIVATE ZSTD_DISABLE_ASM DYNAMIC_BMI2=0 HUF_FORCE_DECOMPRESS_X1 ZSTD_TRACE=0
                   ZSTD_FORCE_DECOMPRESS_SEQUENCES_SHORT ZSTDLIB_VISIBLE= ZSTDERRORLIB_VISIBLE=)

if(NOT VKD_BUILD_TEXT OR TARGET vkd_pcre2)
  return()
endif()
set(made ${PROJECT_BINARY_DIR}/bundled)

fetch(pcre2 GIT_REPOSITORY https://github.com/PCRE2Project/pcre2 GIT_TAG pcre2-10.46 GIT_SUBMODULES "")
configure_file(${from}/src/pcre2.h.generic ${made}/pcre2/pcre2.h COPYONLY)
configure_file(${from}/src/config.h.generic ${made}/pcre2/config.h COPYONLY)
configure_file(${from}/src/pcre2_chartables.c.dist ${made}/pcre2/pcre2_chartables.c COPYONLY)
bundle(pcre2 ${made}/pcre2 ${from}/src/pcre2_ auto_possess chkdint compile compile_class context error
       extuni find_bracket match match_data newline ord2utf script_run string_utils study tables ucd
       valid_utf xclass)
target_sources(vkd_pcre2 PRIVATE ${made}/pcre2/pcre2_chartables.c)
target_include_directories(vkd_pcre2 PRIVATE ${from}/src)
target_compile_definitions(vkd_pcre2 PUBLIC PCRE2_STATIC PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE
                           PCRE2_CODE_UNIT_WIDTH=8 SUPPORT_PCRE2_8 SUPPORT_UNICODE)

fetch(utf8proc GIT_REPOSITORY https://github.com/JuliaStrings/utf8proc GIT_TAG v2.9.0)
bundle(utf8proc ${from} ${from}/ utf8proc)
target_compile_definitions(vkd_utf8proc PUBLIC UTF8PROC_STATIC)

fetch(speexdsp GIT_REPOSITORY https://github.com/xiph/speexdsp GIT_TAG SpeexDSP-1.2.1)
bundle(speexdsp ${from}/include ${from}/libspeexdsp/ resample)
target_include_directories(vkd_speexdsp PRIVATE ${from}/include/speex)
target_compile_definitions(vkd_speexdsp PUBLIC OUTSIDE_SPEEX RANDOM_PREFIX=vkd PRIVATE FLOATING_POINT EXPORT=)

if(ANDROID)
  return()
endif()

fetch(libexif GIT_REPOSITORY https://github.com/libexif/libexif GIT_TAG v0.6.25)
file(CONFIGURE OUTPUT ${made}/exif/config.h CONTENT "#define GETTEXT_PACKAGE \"libexif\"\n")
file(CONFIGURE OUTPUT ${made}/exif/libexif/_stdint.h CONTENT "#include <stdint.h>\n")
file(GLOB_RECURSE files ${from}/libexif/*.c)
list(TRANSFORM files REPLACE "\\.c$" "")
bundle(exif "${from};${made}/exif" "" ${files})

# Its own build looks at the platform. FLAC, Ogg and MP3 would each need a further library.
fetch(libsndfile GIT_REPOSITORY https://github.com/libsndfile/libsndfile GIT_TAG 1.2.2)
function(add_libsndfile)
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  foreach(option BUILD_SHARED_LIBS BUILD_PROGRAMS BUILD_EXAMPLES BUILD_TESTING ENABLE_CPACK
                 ENABLE_EXTERNAL_LIBS ENABLE_MPEG ENABLE_PACKAGE_CONFIG)
    set(${option} OFF)
  endforeach()
  add_subdirectory(${from} ${made}/sndfile EXCLUDE_FROM_ALL)
  set_target_properties(sndfile PROPERTIES COMPILE_OPTIONS "")
endfunction()
add_libsndfile()
add_library(vkd_sndfile INTERFACE)
target_include_directories(vkd_sndfile SYSTEM INTERFACE ${from}/include)
target_link_libraries(vkd_sndfile INTERFACE sndfile)
