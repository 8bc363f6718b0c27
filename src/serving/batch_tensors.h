#pragma once

#include <span>

#include "whimbrel/tensor.h"

// Joining requests' tensors, and taking their results apart again.
namespace whimbrel {

// The parts one after the other along the first axis of `shape`. What they leave free holds `pad_value`.
Tensor stack_rows(std::span<const Tensor> parts, const Shape& shape, double pad_value);

// A copy of the box of that shape which starts at `first` along one axis, and at 0 along the others.
Tensor cut_out(const Tensor& whole, int axis, int64_t first, const Shape& shape);

bool holds_nan(const Tensor& tensor);

// Whether two tensors are equal but for rounding, element by element.
bool agree(const Tensor& actual, const Tensor& expected);

}  // namespace whimbrel
