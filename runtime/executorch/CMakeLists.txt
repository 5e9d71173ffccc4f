# Inside a build of ExecuTorch, its targets exist. Otherwise CMAKE_PREFIX_PATH names an installed
# one, such as the `executorch` folder of its wheel.
add_library(vkdelegate_executorch SHARED executorch_backend.cpp)
add_library(vkdelegate::executorch ALIAS vkdelegate_executorch)
set_target_properties(vkdelegate_executorch PROPERTIES EXPORT_NAME executorch
                                                       INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(vkdelegate_executorch PRIVATE vkdelegate)

if(NOT TARGET executorch_core)
  find_package(executorch REQUIRED)
endif()
if(TARGET executorch_core)
  target_link_libraries(vkdelegate_executorch PRIVATE executorch_core)
else()
  list(GET EXECUTORCH_LIBRARIES 0 runtime)
  target_link_libraries(vkdelegate_executorch PRIVATE ${runtime})
  target_include_directories(vkdelegate_executorch SYSTEM PRIVATE ${EXECUTORCH_INCLUDE_DIRS})
  target_compile_definitions(vkdelegate_executorch PRIVATE ${EXECUTORCH_COMPILE_DEFINITIONS})
endif()
