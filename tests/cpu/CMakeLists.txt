file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(cpu_test ${sources})
# The naive references are the running time here, so these tests are lightly optimised.
target_compile_options(cpu_test PRIVATE -Og)
target_include_directories(cpu_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cpu_test PRIVATE whimbrel_cpu_wide GTest::gtest_main)
add_test(NAME cpu COMMAND cpu_test)
