cmake_minimum_required(VERSION 3.22)
project(digits LANGUAGES C)

find_package(whimbrel REQUIRED)
add_executable(digits digits.c)
set_target_properties(digits PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(digits PRIVATE whimbrel::whimbrel)
