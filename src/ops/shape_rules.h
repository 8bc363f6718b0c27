#pragma once

#include <cstdint>
#include <string_view>

#include "base/function_ref.h"
#include "ops/inference.h"

// Pieces that many shape rules share.
namespace whimbrel {

// An axis counted from the front. Out of range, it is the model's fault if an attribute gave it, else the input's.
int attribute_axis(int64_t axis, int64_t rank);
int input_axis(int64_t axis, int64_t rank);

// The size that two must share. `what` names them in the error, as in "the inner dimensions".
Dim unify(Dim a, Dim b, std::string_view what);

// NumPy's rule.
Dim broadcast(Dim a, Dim b);
Dims broadcast(const Dims& a, const Dims& b);
// Gives output 0 the shape that all inputs broadcast to.
void infer_broadcast_of_all(Inference& io);
// Throws unless `from` can be broadcast to `to` without changing it.
void expect_broadcasts_to(const Dims& from, const Dims& to, std::string_view what);

// The steps, in elements, along each of the last `rank` axes when a dense tensor is broadcast: 0 where it repeats.
Shape broadcast_strides(const Shape& shape, size_t rank);

// The shape of an input, which must have a rank in the range.
Dims shape_of_rank(const Inference& io, int index, int least, int most);
inline Dims shape_of_rank(const Inference& io, int index, int rank) { return shape_of_rank(io, index, rank, rank); }

// The type that the inputs from `first` to `last` share, leaving out omitted ones.
ElementType common_type(const Inference& io, int first, int last);

// A tensor seen as [outer, length, inner] around one axis.
struct AxisSplit {
  int64_t outer;
  int64_t length;
  int64_t inner;
};
AxisSplit split_at(const Shape& shape, int axis);

// Of so many values of one rank, joined along an axis.
Dims concatenated_shape(int count, FunctionRef<Dims(int)> shape_of, int axis);

}  // namespace whimbrel
