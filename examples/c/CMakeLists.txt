cmake_minimum_required(VERSION 3.21)
project(example LANGUAGES C)

find_package(vkdelegate 0.1 REQUIRED)
add_executable(example example.c)
target_link_libraries(example PRIVATE vkdelegate::vkdelegate)
