whimbrel_require(benchmark "libbenchmark-dev")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernel_bench EXCLUDE_FROM_ALL ${sources})
target_link_libraries(kernel_bench PRIVATE whimbrel_cpu benchmark::benchmark_main)
