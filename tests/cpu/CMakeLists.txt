file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(cpu_test ${sources})
# The naive references are the running time here, so these tests are lightly optimised.
target_compile_options(cpu_test PRIVATE -Og)
target_include_directories(cpu_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cpu_test PRIVATE whimbrel_cpu_wide GTest::gtest_main)
add_test(NAME cpu COMMAND cpu_test)

# The whole library on the wide variant. Preloaded, it stands in for the real one, and has bfloat16 on any CPU.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  get_target_property(objects whimbrel SOURCES)
  add_library(whimbrel_wide SHARED ${objects} ../wide_library.cpp)
  target_link_libraries(whimbrel_wide PRIVATE whimbrel_cpu_wide whimbrel_providers)
  set_target_properties(whimbrel_wide PROPERTIES OUTPUT_NAME whimbrel
                                                 SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
