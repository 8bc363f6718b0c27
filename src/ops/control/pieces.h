#pragma once

#include <span>

#include "ops/call.h"

// Cutting a tensor along an axis and joining the pieces again, as loops and sequences do.
namespace whimbrel {

// `length` positions from `start`. It shares the tensor's memory where they are contiguous.
Tensor cut(const Call& io, const Tensor& whole, int axis, int64_t start, int64_t length);

// One position, without that axis.
Tensor pick(const Call& io, const Tensor& whole, int axis, int64_t position);

// Joins one or more tensors along an axis that they have, or along a new one.
Tensor concatenate(const Call& io, std::span<const Value> pieces, int axis);
Tensor stack(const Call& io, std::span<const Value> pieces, int axis);

}  // namespace whimbrel
