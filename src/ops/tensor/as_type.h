#pragma once

#include "cpu/convert/convert.h"
#include "ops/operator.h"

namespace whimbrel {

// The tensor itself if it has the type, and otherwise a converted temporary.
inline Tensor as_type(const Call& io, const Tensor& tensor, ElementType type) {
  if (tensor.type() == type) return tensor;
  Tensor converted = io.temporary(type, tensor.shape());
  cpu::convert(tensor, converted, io.compute());
  return converted;
}

// The only element of an input.
template <class T>
T scalar_of(const Tensor& tensor, std::string_view what) {
  if (tensor.size() != 1) {
    fail(ErrorCode::InvalidArgument, "{} must be one value, but has shape {}", what, tensor.shape());
  }
  if (tensor.type() == kElementType<T>) return *tensor.data<T>();
  T value{};
  cpu::convert_serially(tensor.raw_data(), tensor.type(), &value, kElementType<T>, 1);
  return value;
}

// Gives output 0 the type and shape of input 0.
inline void infer_like_input(Inference& io) {
  io.set_type(0, io.type(0));
  io.set_shape(0, io.shape(0));
}

}  // namespace whimbrel
