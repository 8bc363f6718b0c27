cmake_minimum_required(VERSION 3.22)
project(speak LANGUAGES CXX)

find_package(whimbrel REQUIRED)
add_executable(speak speak.cpp)
target_link_libraries(speak PRIVATE whimbrel::whimbrel)
