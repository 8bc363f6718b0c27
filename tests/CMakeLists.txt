# One GoogleTest program from the C++ files of a folder. Tests are not optimised: they compile twice as fast.
function(whimbrel_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources} ${PROJECT_SOURCE_DIR}/tests/sanitizer_settings.cpp)
  target_compile_options(${folder}_test PRIVATE -O0)
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gtest_main)
  target_include_directories(${folder}_test SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()

whimbrel_tests(model whimbrel_model)
whimbrel_tests(session whimbrel)
whimbrel_tests(serving whimbrel)
if(WHIMBREL_COMMAND)
  whimbrel_tests(server whimbrel_server_core)
endif()
whimbrel_tests(c_api whimbrel)
# These fork, or guard memory with mmap.
if(NOT WIN32)
  whimbrel_tests(base whimbrel_base)
  add_subdirectory(cpu)
endif()

get_property(has_vulkan GLOBAL PROPERTY WHIMBREL_HAS_VULKAN)
add_subdirectory(providers/shims)
if(has_vulkan)
  whimbrel_tests(providers whimbrel vulkan_shim)
  set_tests_properties(providers PROPERTIES ENVIRONMENT VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
                                            FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)")
endif()

add_executable(operator_table ops/table/operator_table.cpp)
target_link_libraries(operator_table PRIVATE whimbrel_ops)
