cmake_minimum_required(VERSION 3.21)
project(vkdelegate VERSION 0.1.0 LANGUAGES CXX)

option(VKD_BUILD_TESTS "Build the runtime's unit tests (needs GoogleTest)" OFF)
option(VKD_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${VKD_WARNINGS_AS_ERRORS}>:-Werror>)

# Only headers and a generator: nothing but the C and C++ runtimes is linked.
find_program(VKD_FLATC flatc)
find_path(VKD_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h)
find_path(VKD_VULKAN_INCLUDE vulkan/vulkan.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
find_path(VKD_XXHASH_INCLUDE xxhash.h)
set(needs VKD_FLATC VKD_FLATBUFFERS_INCLUDE VKD_VULKAN_INCLUDE VKD_XXHASH_INCLUDE)
set(packages flatbuffers-compiler libflatbuffers-dev libvulkan-dev libxxhash-dev)
foreach(need package IN ZIP_LISTS needs packages)
  if(NOT ${need})
    string(APPEND missing " ${package}")
  endif()
endforeach()
if(missing)
  message(FATAL_ERROR "vkdelegate needs these packages (by their Debian names):${missing}")
endif()

set(schema ${PROJECT_SOURCE_DIR}/runtime/schema/vkd.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${generated}/vkd_generated.h
  COMMAND ${VKD_FLATC} --cpp --scoped-enums -o ${generated} ${schema}
  DEPENDS ${schema})

set(sources
    api barriers buffer delegate device executor file instance launch matrices memories module
    pipeline_cache pipelines ports recording residents scalars selection stream tensors timestamps
    verify vulkan_api)
list(TRANSFORM sources REPLACE ".+" "runtime/src/\\0.cpp")
add_library(vkd_objects OBJECT ${sources} ${generated}/vkd_generated.h)
target_compile_definitions(vkd_objects PRIVATE VKD_BUILDING)
target_include_directories(vkd_objects PUBLIC runtime/include runtime/src)
target_include_directories(
  vkd_objects SYSTEM PUBLIC ${generated} ${VKD_VULKAN_INCLUDE} ${VKD_FLATBUFFERS_INCLUDE}
                            ${VKD_XXHASH_INCLUDE})
find_package(Threads REQUIRED)
target_link_libraries(vkd_objects PUBLIC ${CMAKE_DL_LIBS} Threads::Threads)

add_library(vkdelegate SHARED)
target_link_libraries(vkdelegate PRIVATE vkd_objects)
target_include_directories(vkdelegate PUBLIC runtime/include)

# The runtime is linked into the runner, so that it is one file that can be copied anywhere.
add_executable(vkd-run runtime/runner/main.cpp runtime/runner/npy.cpp)
target_link_libraries(vkd-run PRIVATE vkd_objects)

if(SKBUILD)
  add_custom_command(
    OUTPUT ${generated}/vkd_generated.py
    COMMAND ${VKD_FLATC} --python --gen-object-api --gen-onefile -o ${generated} ${schema}
    DEPENDS ${schema})
  add_custom_target(vkd_python_schema ALL DEPENDS ${generated}/vkd_generated.py)
  install(FILES ${generated}/vkd_generated.py DESTINATION vkdelegate RENAME _schema.py)
  install(TARGETS vkdelegate LIBRARY DESTINATION vkdelegate/native
                             RUNTIME DESTINATION vkdelegate/native)
  install(FILES runtime/include/vkdelegate.h DESTINATION vkdelegate/native)
  install(TARGETS vkd-run DESTINATION ${SKBUILD_SCRIPTS_DIR})
  if(NOT SKBUILD_STATE STREQUAL "editable")
    install(DIRECTORY shaders DESTINATION vkdelegate)
  endif()
else()
  include(GNUInstallDirs)
  install(TARGETS vkdelegate vkd-run)
  install(FILES runtime/include/vkdelegate.h TYPE INCLUDE)
endif()

if(VKD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(runtime/tests)
endif()
