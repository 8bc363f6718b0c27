add_library(fuzz_engine OBJECT target.cpp)
add_library(fuzz_models STATIC model_tree.cpp model_mutation.cpp)
target_include_directories(fuzz_engine PUBLIC .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(fuzz_engine SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(fuzz_models PRIVATE fuzz_engine)
target_compile_options(fuzz_engine PUBLIC -Og)

if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  target_sources(fuzz_engine PRIVATE libfuzzer.cpp)
  target_link_options(fuzz_engine PUBLIC -fsanitize=fuzzer)
  # What the mutation itself does is no coverage.
  target_compile_options(fuzz_models PRIVATE -fno-sanitize=all)
  # Tracing each turn of a kernel's loops would take most of the time.
  target_compile_options(whimbrel_cpu PRIVATE -fno-sanitize-coverage=trace-cmp)
  # Clang puts the sanitizers' runtime in the program alone.
  target_link_options(whimbrel PRIVATE LINKER:-z,undefs)
else()
  target_sources(fuzz_engine PRIVATE driver.cpp)
endif()

function(whimbrel_fuzz_target name)
  add_executable(fuzz_${name} targets/${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_engine ${ARGN})
endfunction()

whimbrel_fuzz_target(array whimbrel whimbrel_support nlohmann_json::nlohmann_json PkgConfig::ZIP)
foreach(source npy npz text)
  target_sources(fuzz_array PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/${source}.cpp)
endforeach()
whimbrel_fuzz_target(config whimbrel_server_core)
whimbrel_fuzz_target(request whimbrel_server_core)
whimbrel_fuzz_target(tokenizer whimbrel_text)
whimbrel_fuzz_target(model fuzz_models whimbrel_model)
whimbrel_fuzz_target(run fuzz_models whimbrel_session)
