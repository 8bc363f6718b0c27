#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "whimbrel/tensor.h"

namespace whimbrel::cli {

bool is_npy(std::string_view bytes);

/// Reads NumPy's format, versions 1 to 3, in either byte order and in C or Fortran order.
Tensor parse_npy(std::string_view bytes);

/// What comes before the elements of a table of float32. Its length does not depend on the number of rows.
std::string float_table_header(int64_t rows, int64_t columns);

/// Nothing if the format cannot hold the tensor: NumPy lacks its type, or would alter one of its strings.
std::optional<std::string> to_npy(const Tensor& tensor);

}  // namespace whimbrel::cli
