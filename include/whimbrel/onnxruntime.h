#pragma once

#include <filesystem>
#include <vector>

#include "whimbrel/custom_operator.h"
#include "whimbrel/export.h"

namespace whimbrel {

/// The absolute path of the library that stands in for ONNX Runtime's. Throws RuntimeUnavailable if Whimbrel was built
/// without it.
WHIMBREL_API std::filesystem::path onnxruntime_library();

/// The operators of a library that was written for ONNX Runtime, for SessionOptions::custom_operators. The library is
/// never closed. Throws InvalidArgument if it cannot be loaded.
WHIMBREL_API std::vector<CustomOperator> load_custom_operators(const std::filesystem::path& library);

}  // namespace whimbrel
