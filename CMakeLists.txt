cmake_minimum_required(VERSION 3.21)
project(vkdelegate VERSION 0.1.0 LANGUAGES NONE)

option(VKD_BUILD_TESTS "Build the runtime's unit tests (needs GoogleTest)" OFF)
option(VKD_BUILD_FUZZERS "Build the fuzzers (needs Clang with libFuzzer)" OFF)
option(VKD_BUILD_EXECUTORCH "Build the backend plugin for ExecuTorch" OFF)
option(VKD_BUNDLE "Compile the libraries that are needed from their sources" OFF)
option(VKD_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

# A missing compiler is named together with the missing packages.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The device does the work, so most of the library is compiled to be small.
string(REPLACE -O3 -Os CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(runtime/dependencies.cmake)

if(MSVC)
  add_compile_options(/W3 /utf-8 /bigobj /permissive- $<$<BOOL:${VKD_WARNINGS_AS_ERRORS}>:/WX>)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS NOMINMAX)
else()
  add_compile_options(-Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${VKD_WARNINGS_AS_ERRORS}>:-Werror>)
  # For files that go through every byte of a file, a tensor or an image.
  set(for_speed $<$<CONFIG:Release>:-O2>)
endif()
if(MINGW)
  add_link_options(-static $<$<CONFIG:Release>:-s> $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-municode>)
endif()

set(schema ${PROJECT_SOURCE_DIR}/runtime/schema/vkd.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/vkd_generated.h
  COMMAND ${VKD_FLATC} --cpp --scoped-enums -o ${generated} ${schema}
  DEPENDS ${schema})

set(sources
    api/api api/module api/runs api/survey
    choose/chooser choose/memo choose/trials choose/tuner
    execute/barriers execute/delegate execute/executor execute/kernels execute/launch
    execute/memories execute/pacer execute/placement execute/ports execute/recording
    execute/residents execute/slots execute/staging execute/stream execute/unrolling
    memory/buffer memory/heaps memory/host_memory memory/tensors
    vulkan/borrowed_device vulkan/cache_file vulkan/connection vulkan/device vulkan/features
    vulkan/instance vulkan/listener vulkan/matrices vulkan/pipeline_cache vulkan/pipelines
    vulkan/process vulkan/selection vulkan/submissions vulkan/timestamps vulkan/vulkan_api
    format/file format/packs format/scalars format/verify)
list(TRANSFORM sources REPLACE ".+" "runtime/src/\\0.cpp")
add_library(vkd_objects OBJECT ${sources} ${generated}/vkd_generated.h)
# Most of the time for one file goes into the headers that all of them share.
set_target_properties(vkd_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 22)
set_source_files_properties(
  runtime/src/format/file.cpp runtime/src/format/packs.cpp runtime/src/memory/tensors.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "${for_speed}")
target_compile_definitions(vkd_objects PRIVATE VKD_BUILDING VKD_VERSION="${PROJECT_VERSION}"
                                               $<$<PLATFORM_ID:Windows>:WIN32_LEAN_AND_MEAN>)
target_include_directories(vkd_objects PUBLIC runtime/include runtime/src)
target_include_directories(vkd_objects SYSTEM PUBLIC ${generated} ${headers})
find_package(Threads REQUIRED)
target_link_libraries(vkd_objects PUBLIC vkd_zstd ${CMAKE_DL_LIBS} Threads::Threads)

include(GNUInstallDirs)
add_library(vkdelegate SHARED)
add_library(vkdelegate::vkdelegate ALIAS vkdelegate)
target_link_libraries(vkdelegate PRIVATE vkd_objects)
target_include_directories(
  vkdelegate PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
                    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
function(export_only_the_api library objects)
  if(NOT APPLE AND NOT WIN32)
    target_compile_options(${objects} PRIVATE -ffunction-sections)
    target_link_options(${library} PRIVATE LINKER:--gc-sections
                        LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map)
  endif()
endfunction()
export_only_the_api(vkdelegate vkd_objects)

set(sources command_line comparison device_report files isolation json npy options report samples
            session trial)
list(TRANSFORM sources REPLACE ".+" "runtime/runner/\\0.cpp")
add_library(vkd_runner_objects OBJECT ${sources})
set_target_properties(vkd_runner_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
target_include_directories(vkd_runner_objects PUBLIC runtime/runner)
target_link_libraries(vkd_runner_objects PUBLIC vkd_objects)
# The runtime is linked into the runner, so that it is one file that can be copied anywhere.
add_executable(vkd-run runtime/runner/main.cpp)
target_link_libraries(vkd-run PRIVATE vkd_runner_objects vkd_objects)

set(libraries vkdelegate)
set(runners vkd-run)
set(api runtime/include/vkdelegate.h)
if(VKD_BUILD_TEXT)
  add_subdirectory(runtime/text)
  list(APPEND libraries vkdelegate_text)
  list(APPEND api runtime/include/vkdelegate_text.h)
  if(NOT ANDROID)
    add_subdirectory(runtime/generate)
    list(APPEND runners vkd-generate)
  endif()
endif()

if(VKD_BUILD_EXECUTORCH)
  add_subdirectory(runtime/executorch)
endif()

include(packaging/install.cmake)

if(VKD_BUILD_TESTS OR VKD_BUILD_FUZZERS)
  add_subdirectory(runtime/fuzz)
endif()
if(VKD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(runtime/tests)
endif()
