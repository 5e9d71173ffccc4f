cmake_minimum_required(VERSION 3.21)
project(vkdelegate VERSION 0.1.0 LANGUAGES CXX)

option(VKD_BUILD_TESTS "Build the runtime's unit tests (needs GoogleTest)" OFF)
option(VKD_BUILD_FUZZERS "Build the fuzzers (needs Clang with libFuzzer)" OFF)
option(VKD_BUILD_EXECUTORCH "Build the backend plugin for ExecuTorch" OFF)
option(VKD_BUILD_TEXT "Build the text library and vkd-generate, if their packages are there" ON)
option(VKD_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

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
add_compile_options(-Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${VKD_WARNINGS_AS_ERRORS}>:-Werror>)

# Apart from zstd, only headers and a generator are needed. The headers are the same for every
# platform, so a cross build may take those of the machine that it runs on.
set(anywhere CMAKE_FIND_ROOT_PATH_BOTH PATHS /usr/include /usr/local/include /opt/homebrew/include)
find_path(VKD_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h ${anywhere})
# The flatc that goes with those headers comes first. ExecuTorch's wheel puts another on the PATH.
find_program(VKD_FLATC flatc PATHS ${VKD_FLATBUFFERS_INCLUDE}/../bin NO_DEFAULT_PATH
             NO_CMAKE_FIND_ROOT_PATH)
find_program(VKD_FLATC flatc)
find_path(VKD_VULKAN_INCLUDE vulkan/vulkan.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include ${anywhere})
find_path(VKD_XXHASH_INCLUDE xxhash.h ${anywhere})
set(needs VKD_FLATC VKD_FLATBUFFERS_INCLUDE VKD_VULKAN_INCLUDE VKD_XXHASH_INCLUDE)
set(packages flatbuffers-compiler libflatbuffers-dev libvulkan-dev libxxhash-dev)
foreach(need package IN ZIP_LISTS needs packages)
  if(NOT ${need})
    string(APPEND missing " ${package}")
  endif()
endforeach()
include(runtime/zstd.cmake)
if(missing)
  message(FATAL_ERROR "vkdelegate needs these packages (by their Debian names):${missing}")
endif()

set(schema ${PROJECT_SOURCE_DIR}/runtime/schema/vkd.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/vkd_generated.h
  COMMAND ${VKD_FLATC} --cpp --scoped-enums -o ${generated} ${schema}
  DEPENDS ${schema})

set(headers ${VKD_VULKAN_INCLUDE} ${VKD_FLATBUFFERS_INCLUDE} ${VKD_XXHASH_INCLUDE})
if(CMAKE_CROSSCOMPILING)
  # Copied, since their folders may also hold the C library's headers of this machine.
  file(GLOB wanted ${VKD_VULKAN_INCLUDE}/vulkan ${VKD_VULKAN_INCLUDE}/vk_video
       ${VKD_FLATBUFFERS_INCLUDE}/flatbuffers ${VKD_XXHASH_INCLUDE}/xxhash.h)
  set(headers ${PROJECT_BINARY_DIR}/headers)
  file(COPY ${wanted} DESTINATION ${headers} FOLLOW_SYMLINK_CHAIN)
endif()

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
# These go through every byte of a file or a tensor.
set_source_files_properties(
  runtime/src/format/file.cpp runtime/src/format/packs.cpp runtime/src/memory/tensors.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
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
endif()
if(TARGET vkdelegate_text)
  list(APPEND libraries vkdelegate_text)
  list(APPEND runners vkd-generate)
  list(APPEND api runtime/include/vkdelegate_text.h)
endif()

if(VKD_BUILD_EXECUTORCH)
  add_subdirectory(runtime/executorch)
endif()

if(MINGW)
  target_link_options(vkd-run PRIVATE -municode -static)
  target_link_options(vkdelegate PRIVATE -static)
endif()

if(SKBUILD)
  add_custom_command(
    OUTPUT ${generated}/vkd_generated.py
    COMMAND ${VKD_FLATC} --python --gen-object-api --gen-onefile -o ${generated} ${schema}
    DEPENDS ${schema})
  add_custom_target(vkd_python_schema ALL DEPENDS ${generated}/vkd_generated.py)
  install(FILES ${generated}/vkd_generated.py DESTINATION vkdelegate RENAME _schema.py)
  install(TARGETS ${libraries} LIBRARY DESTINATION vkdelegate/native
                               RUNTIME DESTINATION vkdelegate/native)
  install(FILES ${api} runtime/executorch/executorch_backend.cpp DESTINATION vkdelegate/native)
  install(TARGETS ${runners} DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(NOT SKBUILD_STATE STREQUAL "editable")
    install(DIRECTORY shaders DESTINATION vkdelegate)
  endif()
else()
  include(CMakePackageConfigHelpers)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/vkdelegate)
  set(version_file ${PROJECT_BINARY_DIR}/vkdelegateConfigVersion.cmake)
  write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
  install(TARGETS ${libraries} EXPORT vkdelegate)
  install(TARGETS ${runners})
  if(VKD_BUILD_EXECUTORCH)
    install(TARGETS vkdelegate_executorch EXPORT vkdelegate)
  endif()
  install(FILES ${api} TYPE INCLUDE)
  install(EXPORT vkdelegate NAMESPACE vkdelegate:: FILE vkdelegateConfig.cmake
          DESTINATION ${package})
  install(FILES ${version_file} DESTINATION ${package})
endif()

if(VKD_BUILD_TESTS OR VKD_BUILD_FUZZERS)
  add_subdirectory(runtime/fuzz)
endif()
if(VKD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(runtime/tests)
endif()
