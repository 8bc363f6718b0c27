# The kernels and their tests alone, for a cross compiler: nothing here needs a library of the target's.
cmake_minimum_required(VERSION 3.22)
project(whimbrel_kernels LANGUAGES CXX)

get_filename_component(root ../.. ABSOLUTE)
include(${root}/cmake/Compiler.cmake)
find_package(Threads REQUIRED)

# fmt goes as headers, through a folder of its own: the rest of /usr/include belongs to the host.
file(CREATE_LINK /usr/include/fmt ${CMAKE_BINARY_DIR}/fmt SYMBOLIC)
file(GLOB_RECURSE base_sources CONFIGURE_DEPENDS ${root}/src/base/*.cpp)
list(FILTER base_sources EXCLUDE REGEX "sha256")
add_library(whimbrel_base STATIC ${base_sources})
target_compile_definitions(whimbrel_base PUBLIC FMT_HEADER_ONLY)
target_compile_options(whimbrel_base PRIVATE -O0)
target_include_directories(whimbrel_base PUBLIC ${root}/include ${root}/src)
target_include_directories(whimbrel_base SYSTEM PUBLIC ${CMAKE_BINARY_DIR})
target_link_libraries(whimbrel_base PUBLIC Threads::Threads)
add_subdirectory(${root}/src/cpu cpu)

set(gtest /usr/src/googletest/googletest)
add_library(gtest STATIC ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
target_compile_options(gtest PRIVATE -O0)
target_include_directories(gtest SYSTEM PUBLIC ${gtest}/include PRIVATE ${gtest})

file(GLOB test_sources CONFIGURE_DEPENDS ${root}/tests/cpu/*.cpp)
add_executable(cpu_test ${test_sources})
target_compile_options(cpu_test PRIVATE -Og)
target_link_libraries(cpu_test PRIVATE whimbrel_cpu gtest)
