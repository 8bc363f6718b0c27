# The shims stand between the engine and a real library, and make it fail or look smaller on request.
if(has_vulkan)
  add_library(vulkan_shim SHARED vulkan_shim.cpp)
  target_compile_options(vulkan_shim PRIVATE -O0)
  target_link_libraries(vulkan_shim PRIVATE ${CMAKE_DL_LIBS})
endif()

if(TARGET whimbrel_cuda)
  add_library(onnxruntime_shim MODULE onnxruntime_shim.cpp)
  target_compile_options(onnxruntime_shim PRIVATE -O0)
  target_include_directories(onnxruntime_shim SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_link_libraries(onnxruntime_shim PRIVATE ${CMAKE_DL_LIBS})
endif()
