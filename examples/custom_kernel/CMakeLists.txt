cmake_minimum_required(VERSION 3.22)
project(custom_kernel LANGUAGES CXX)

find_package(whimbrel REQUIRED)
add_executable(soft_threshold soft_threshold.cpp)
target_link_libraries(soft_threshold PRIVATE whimbrel::whimbrel)
