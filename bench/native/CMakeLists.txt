add_executable(kernel_bench EXCLUDE_FROM_ALL kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE whimbrel_cpu benchmark::benchmark_main)

add_executable(scheduling_bench EXCLUDE_FROM_ALL scheduling_bench.cpp)
target_link_libraries(scheduling_bench PRIVATE whimbrel benchmark::benchmark)

add_library(machine MODULE EXCLUDE_FROM_ALL machine.cpp)
target_link_libraries(machine PRIVATE whimbrel_cpu)
