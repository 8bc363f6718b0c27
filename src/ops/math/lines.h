// Operators that work along one axis are slow where that axis and those after it hold only a few elements: a vector
// then spans nothing. They transpose such a tensor, so that vectors run across its lines.
#pragma once

#include "base/element_type.h"
#include "cpu/move/transpose.h"
#include "ops/operator.h"
#include "ops/shape_rules.h"

namespace whimbrel {

inline bool has_many_short_lines(AxisSplit split) {
  return split.outer >= 32 && split.length > 1 && split.length <= 16 && split.length * split.inner <= 16;
}

// The split of what lines_to_columns() gives.
inline AxisSplit as_columns(AxisSplit split) { return {1, split.length, split.outer * split.inner}; }

// [outer, length, inner] to [length, outer, inner].
inline Tensor lines_to_columns(const Call& io, const Tensor& in, AxisSplit split) {
  Tensor columns = io.temporary(in.type(), {in.size()});
  cpu::transpose(in.raw_data(), columns.raw_data(), {split.outer, split.length, split.inner}, {1, 0, 2},
                 element_size(in.type()), io.compute());
  return columns;
}

// Calls kernel(in, out, split) for an operator whose output has the shape of its input, and may overwrite it.
inline void along_axis(const Call& io, const Tensor& in, Tensor& out, AxisSplit split,
                       FunctionRef<void(const Tensor&, Tensor&, AxisSplit)> kernel) {
  if (!has_many_short_lines(split)) return kernel(in, out, split);
  Tensor columns = lines_to_columns(io, in, split);
  kernel(columns, columns, as_columns(split));
  cpu::transpose(columns.raw_data(), out.raw_data(), {split.length, split.outer, split.inner}, {1, 0, 2},
                 element_size(in.type()), io.compute());
}

}  // namespace whimbrel
