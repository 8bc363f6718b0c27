#pragma once

#include <string>

namespace whimbrel::cuda {

// Opens a real ONNX Runtime, by its path or its name. Whimbrel's own stand-in may have the same name, and may already
// be in the process; it is passed over. Without one it returns null, and `error` says why.
void* open_real_library(const std::string& library, std::string& error);

}  // namespace whimbrel::cuda
