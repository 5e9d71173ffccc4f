# libvkdelegate_jni, the native half of the Java binding.
cmake_minimum_required(VERSION 3.21)
project(vkdelegate_jni LANGUAGES CXX)

option(VKD_FROM_SOURCE "Build the runtime too, instead of finding an installed one" ${ANDROID})
option(VKD_BUILD_TEXT "Bind the text library, if there is one" ON)
option(VKD_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(NOT APPLE AND NOT WIN32)
  # Android 15 may have pages of 16 KB. This comes first, so that it holds for the runtime too.
  add_link_options(LINKER:-z,max-page-size=16384 LINKER:-z,common-page-size=16384)
endif()

if(VKD_FROM_SOURCE)
  enable_language(C)  # for the runtime's dependencies
  add_subdirectory(.. vkdelegate EXCLUDE_FROM_ALL)
  if(TARGET vkdelegate_text AND CMAKE_LIBRARY_OUTPUT_DIRECTORY)
    # Gradle packs the libraries that it finds there.
    set_property(TARGET vkdelegate_text
                 PROPERTY LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  endif()
else()
  find_package(vkdelegate REQUIRED)
endif()

add_library(vkdelegate_jni SHARED jni/bridge.cpp jni/module.cpp jni/run.cpp)
target_compile_features(vkdelegate_jni PRIVATE cxx_std_17)
target_link_libraries(vkdelegate_jni PRIVATE vkdelegate::vkdelegate)
if(VKD_BUILD_TEXT AND TARGET vkdelegate::text)
  target_sources(vkdelegate_jni PRIVATE jni/text.cpp)
  target_link_libraries(vkdelegate_jni PRIVATE vkdelegate::text)
else()
  message(STATUS "The Java binding is built without the text library")
endif()
if(NOT MSVC)
  target_compile_options(vkdelegate_jni PRIVATE -Wall -Wextra -Wconversion -Wshadow
                                                $<$<BOOL:${VKD_WARNINGS_AS_ERRORS}>:-Werror>)
endif()
if(NOT APPLE AND NOT WIN32)
  target_link_options(vkdelegate_jni PRIVATE LINKER:--no-undefined
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/jni/exports.map)
endif()

if(NOT ANDROID)
  # The NDK has jni.h. Elsewhere a JDK does, and FindJNI would also insist on its AWT library.
  find_program(VKD_JAVAC javac HINTS ENV JAVA_HOME PATH_SUFFIXES bin)
  get_filename_component(jdk "${VKD_JAVAC}" REALPATH)
  get_filename_component(jdk "${jdk}/../.." ABSOLUTE)
  find_path(VKD_JNI_INCLUDE jni.h HINTS ${jdk}/include)
  find_path(VKD_JNI_MD_INCLUDE jni_md.h HINTS ${VKD_JNI_INCLUDE} PATH_SUFFIXES linux darwin win32)
  if(NOT VKD_JNI_INCLUDE OR NOT VKD_JNI_MD_INCLUDE)
    message(FATAL_ERROR "The Java binding needs a JDK; install one, or set JAVA_HOME")
  endif()
  target_include_directories(vkdelegate_jni SYSTEM PRIVATE ${VKD_JNI_INCLUDE} ${VKD_JNI_MD_INCLUDE})
endif()
