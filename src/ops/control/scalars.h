#pragma once

#include <string_view>

#include "ops/operator.h"

namespace whimbrel {

// The one element of a condition or a count.
template <class T>
T only_element(const Value& value, std::string_view what) {
  const Tensor& tensor = value.tensor();
  if (tensor.type() != kElementType<T> || tensor.size() != 1) {
    fail(ErrorCode::InvalidArgument, "{} is {}{}, but must be one {}", what, tensor.type(), tensor.shape(),
         kElementType<T>);
  }
  return *tensor.data<T>();
}

template <class T>
Tensor one_element(const Call& io, T value, const Shape& shape = {}) {
  Tensor tensor = io.temporary(kElementType<T>, shape);
  *tensor.data<T>() = value;
  return tensor;
}

}  // namespace whimbrel
