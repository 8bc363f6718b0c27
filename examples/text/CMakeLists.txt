cmake_minimum_required(VERSION 3.22)
project(search LANGUAGES C CXX)

find_package(whimbrel REQUIRED)

add_executable(search search.cpp)
target_link_libraries(search PRIVATE whimbrel::text)

add_executable(search_in_c search.c)
target_link_libraries(search_in_c PRIVATE whimbrel::text)
