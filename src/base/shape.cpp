#include "whimbrel/shape.h"

#include "base/fail.h"

namespace whimbrel {

int64_t element_count(const Shape& shape) {
  // Zeros stay out of the product, so that no product of some of an accepted shape's dimensions can overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorCode::InvalidArgument, "shape {} has a negative dimension", shape);
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count)) {
      fail(ErrorCode::LimitExceeded, "shape {} has more elements than memory can address", shape);
    }
  }
  // Memory bounds the sizes of any other tensor. This leaves room to multiply them by an attribute's number.
  constexpr int64_t kWidestEmpty = int64_t{1} << 32;
  if (empty && count > kWidestEmpty)
    fail(ErrorCode::LimitExceeded, "shape {} is too large, even for an empty tensor", shape);
  return empty ? 0 : count;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.size(); ++i) text += (i == 0 ? "" : ", ") + std::to_string(shape[i]);
  return text + "]";
}

}  // namespace whimbrel
