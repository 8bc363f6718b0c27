#pragma once

#include <string>

namespace whimbrel::cuda {

// Opens a real ONNX Runtime, by its path, its folder or its name. Whimbrel's own stand-in may have the same name, and
// may already be in the process; it is passed over. Without one it returns null, and `error` says why.
void* open_real_library(const std::string& library, std::string& error);

// Opens the CUDA libraries that pip has put beside the wheel which holds that address. The runtime asks for them by
// name alone, and the system does not look there.
void preload_cuda_libraries(const void* within_runtime);

}  // namespace whimbrel::cuda
