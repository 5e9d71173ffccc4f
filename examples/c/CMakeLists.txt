cmake_minimum_required(VERSION 3.21)
project(example LANGUAGES C)

find_package(vkdelegate 0.1 REQUIRED)
add_executable(example example.c)
target_link_libraries(example PRIVATE vkdelegate::vkdelegate)

add_executable(host_operator host_operator.c)
target_link_libraries(host_operator PRIVATE vkdelegate::vkdelegate $<$<BOOL:${UNIX}>:m>)

if(TARGET vkdelegate::text)
  add_executable(chat chat.c)
  target_link_libraries(chat PRIVATE vkdelegate::text)
endif()
