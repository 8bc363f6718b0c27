# Programs that are written for ONNX Runtime. The Python tests beside this file run them.
function(onnxruntime_client target)
  target_compile_options(${target} PRIVATE -O0)
  target_include_directories(${target} SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
endfunction()

if(WIN32)
  add_executable(classify_on_onnxruntime classify.cpp)
  onnxruntime_client(classify_on_onnxruntime)
  target_compile_definitions(classify_on_onnxruntime PRIVATE _stdcall=__stdcall)
  target_link_libraries(classify_on_onnxruntime PRIVATE whimbrel_onnxruntime)
  return()
endif()

add_library(operators OBJECT operators.cpp)
onnxruntime_client(operators)
set_target_properties(operators PROPERTIES CXX_VISIBILITY_PRESET default)
add_library(operators_library MODULE $<TARGET_OBJECTS:operators>)
set_target_properties(operators_library PROPERTIES PREFIX "" OUTPUT_NAME operators)
# It and the conformance program each have their own copy of the operators.
target_link_options(operators_library PRIVATE LINKER:-Bsymbolic)

enable_language(C)
file(GLOB sources CONFIGURE_DEPENDS conformance/*.c)
add_executable(conformance ${sources} $<TARGET_OBJECTS:operators> ${PROJECT_SOURCE_DIR}/tests/sanitizer_settings.cpp)
onnxruntime_client(conformance)
target_link_libraries(conformance PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(conformance PRIVATE LINKER:--export-dynamic-symbol=RegisterCustomOps)
add_dependencies(conformance whimbrel_onnxruntime operators_library)

# The tests link it in several ways.
add_library(classify OBJECT classify.cpp)
onnxruntime_client(classify)
