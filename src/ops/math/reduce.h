#pragma once

#include "cpu/reduce/reduce.h"
#include "ops/operator.h"
#include "ops/shape_rules.h"

namespace whimbrel {

// A flag for each axis of a tensor.
using AxisSet = detail::InlineVector<bool, 8>;

// What the Reduce operators have parsed from their attributes.
struct ReduceSpec {
  // In the opsets where the axes are an attribute.
  Shape fixed_axes;
  // The attribute noop_with_empty_axes.
  bool none_means_none = false;

  // The axes that such a list reduces.
  AxisSet choose(const Shape& listed, size_t rank) const;
};

// Folds the chosen axes of `in` into `out`, whose shape matters only by its size, and divides by `divisor`. It computes
// in the type of `out`, which is that of `in`, or for integers may be int64 or float64.
void reduce_axes(const Call& io, cpu::Reduction kind, const Tensor& in, const AxisSet& axes, Tensor& out,
                 int64_t divisor = 1);

// The mean over the chosen axes, which stay with size 1.
Tensor mean_over(const Call& io, cpu::Reduction kind, const Tensor& in, const AxisSet& axes);

// `shape` with the chosen axes at size 1, and the number of elements that each result then stands for.
Shape reduced_shape(Shape shape, const AxisSet& axes);
int64_t reduced_count(const Shape& shape, const AxisSet& axes);

// The position of each line's Max or Min: the first, or the last. A NaN counts as the extreme. No line is empty.
void find_extremes(const Call& io, cpu::Reduction kind, const Tensor& in, AxisSplit split, bool last,
                   int64_t* positions);

}  // namespace whimbrel
