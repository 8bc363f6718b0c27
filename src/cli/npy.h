#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "whimbrel/tensor.h"

namespace whimbrel::cli {

bool is_npy(std::string_view bytes);

/// Reads NumPy's format, versions 1 to 3, in either byte order and in C or Fortran order.
Tensor parse_npy(std::string_view bytes);

/// Nothing if the format cannot hold the tensor: NumPy lacks its type, or would alter one of its strings.
std::optional<std::string> to_npy(const Tensor& tensor);

}  // namespace whimbrel::cli
