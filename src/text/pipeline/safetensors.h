#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/tensor.h"

namespace whimbrel::text {

// From a tensor of any floating-point type.
Tensor as_float32(const Tensor& tensor);

// One tensor of a file in the safetensors format, which must have this shape.
std::vector<float> read_safetensor(std::string_view file, const std::string& name, const Shape& shape);

}  // namespace whimbrel::text
