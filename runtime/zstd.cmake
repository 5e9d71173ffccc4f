# Defines vkd_zstd, which is zstd's decoder. It is linked statically where that can be done.
#
# A native build takes the system's library. A build for another platform has none, so it compiles
# the decoder from zstd's sources. Those are downloaded, unless FETCHCONTENT_SOURCE_DIR_ZSTD names
# a copy; a native build then compiles them too, which makes a smaller library.

if(NOT (CMAKE_CROSSCOMPILING OR CMAKE_OSX_ARCHITECTURES OR FETCHCONTENT_SOURCE_DIR_ZSTD))
  find_path(VKD_ZSTD_INCLUDE zstd.h)
  find_library(VKD_ZSTD_LIBRARY NAMES libzstd.a zstd)
  if(NOT VKD_ZSTD_INCLUDE OR NOT VKD_ZSTD_LIBRARY)
    string(APPEND missing " libzstd-dev")
    return()
  endif()
  add_library(vkd_zstd INTERFACE IMPORTED)
  target_include_directories(vkd_zstd INTERFACE ${VKD_ZSTD_INCLUDE})
  target_link_libraries(vkd_zstd INTERFACE ${VKD_ZSTD_LIBRARY})
  return()
endif()

if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
include(FetchContent)
FetchContent_Declare(
  zstd
  URL https://github.com/facebook/zstd/releases/download/v1.5.7/zstd-1.5.7.tar.gz
  URL_HASH SHA256=eb33e51f49a15e023950cd7825ca74a4a2b43db8354825ac24fc1b7ee09e6fa3
  # Which has no CMakeLists.txt, so that nothing of zstd's own build is added to ours.
  SOURCE_SUBDIR lib/decompress)
FetchContent_MakeAvailable(zstd)

enable_language(C)
set(zstd_sources common/entropy_common common/error_private common/fse_decompress common/xxhash
                 common/zstd_common decompress/huf_decompress decompress/zstd_ddict
                 decompress/zstd_decompress decompress/zstd_decompress_block)
list(TRANSFORM zstd_sources REPLACE ".+" "${zstd_SOURCE_DIR}/lib/\\0.c")
add_library(vkd_zstd STATIC ${zstd_sources})
# Without this project's warnings, and with one variant of each of the decoder's loops.
set_target_properties(vkd_zstd PROPERTIES COMPILE_OPTIONS "" C_VISIBILITY_PRESET hidden)
target_compile_definitions(
  vkd_zstd PRIVATE ZSTD_DISABLE_ASM DYNAMIC_BMI2=0 HUF_FORCE_DECOMPRESS_X1 ZSTD_TRACE=0
                   ZSTD_FORCE_DECOMPRESS_SEQUENCES_SHORT ZSTDLIB_VISIBLE= ZSTDERRORLIB_VISIBLE=)
target_include_directories(vkd_zstd SYSTEM PUBLIC ${zstd_SOURCE_DIR}/lib)
