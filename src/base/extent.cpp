#include "base/extent.h"

#include <algorithm>

#include "base/fail.h"

namespace whimbrel {

void check_extent(const Shape& shape, const Limits& limits) {
  if (shape.size() > limits.max_rank) {
    fail(ErrorCode::LimitExceeded, "a tensor of rank {} passes the limit of {} (max_rank)", shape.size(),
         limits.max_rank);
  }
  if (limits.max_tensor_elements == Limits::kNone) return;
  Shape filled = shape;
  std::replace(filled.begin(), filled.end(), 0, 1);
  if (element_count(filled) > limits.max_tensor_elements) {
    fail(ErrorCode::LimitExceeded, "a tensor of shape {} passes the limit of {} elements (max_tensor_elements)", shape,
         limits.max_tensor_elements);
  }
}

}  // namespace whimbrel
