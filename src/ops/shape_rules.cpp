#include "ops/shape_rules.h"

#include <algorithm>

#include "ops/operator.h"

namespace whimbrel {
namespace {

int resolve_axis(int64_t axis, int64_t rank, ErrorCode code) {
  if (axis < -rank || axis >= rank) fail(code, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace

void unsupported_type(ElementType type) { fail(ErrorCode::UnsupportedOperator, "type {} is not supported", type); }

int attribute_axis(int64_t axis, int64_t rank) { return resolve_axis(axis, rank, ErrorCode::InvalidModel); }
int input_axis(int64_t axis, int64_t rank) { return resolve_axis(axis, rank, ErrorCode::InvalidArgument); }

Dim unify(Dim a, Dim b, std::string_view what) {
  if (differ(a, b)) fail(ErrorCode::InvalidArgument, "{} differ: {} and {}", what, a, b);
  return b.is_number() || a.is_unknown() ? b : a;
}

Dim broadcast(Dim a, Dim b) {
  if (a == 1) return b;
  if (b == 1 || a == b) return a;
  return a.is_number() || b.is_number() ? unify(a, b, "sizes that must broadcast") : broadcast_symbols(a, b);
}

Dims broadcast(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  Dim* aligned = result.end() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    if (differ(aligned[i], shorter[i]) && aligned[i] != 1 && shorter[i] != 1) {
      fail(ErrorCode::InvalidArgument, "shapes {} and {} cannot be broadcast together", a, b);
    }
    aligned[i] = broadcast(aligned[i], shorter[i]);
  }
  return result;
}

void infer_broadcast_of_all(Inference& io) {
  Dims shape = io.shape(0);
  for (int i = 1; i < io.inputs(); ++i) shape = broadcast(shape, io.shape(i));
  io.set_shape(0, std::move(shape));
}

void expect_broadcasts_to(const Dims& from, const Dims& to, std::string_view what) {
  const auto fits = [](Dim size, Dim target) { return size == 1 || !differ(size, target); };
  if (from.size() > to.size() || !std::equal(from.begin(), from.end(), to.end() - from.size(), fits)) {
    fail(ErrorCode::InvalidArgument, "{} has shape {}, which cannot be broadcast to {}", what, from, to);
  }
}

Shape broadcast_strides(const Shape& shape, size_t rank) {
  Shape strides(rank, 0);
  int64_t step = 1;
  for (size_t back = 1; back <= std::min(rank, shape.size()); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size != 1) strides[rank - back] = step;
    step *= size;
  }
  return strides;
}

Dims shape_of_rank(const Inference& io, int index, int least, int most) {
  Dims shape = io.shape(index);
  if (shape.size() < least || shape.size() > most) {
    const std::string wanted = least == most          ? std::to_string(least)
                               : shape.size() < least ? fmt::format("at least {}", least)
                                                      : fmt::format("at most {}", most);
    fail(ErrorCode::InvalidArgument, "input {} has shape {}, but must have rank {}", index, shape, wanted);
  }
  return shape;
}

ElementType common_type(const Inference& io, int first, int last) {
  const ElementType type = io.type(first);
  for (int i = first + 1; i <= last; ++i) {
    if (io.has_input(i) && io.type(i) != type) {
      fail(ErrorCode::InvalidModel, "input {} has type {}, but input {} has type {}", i, io.type(i), first, type);
    }
  }
  return type;
}

AxisSplit split_at(const Shape& shape, int axis) {
  AxisSplit split{1, shape[axis], 1};
  for (int i = 0; i < axis; ++i) split.outer *= shape[i];
  for (size_t i = axis + 1; i < shape.size(); ++i) split.inner *= shape[i];
  return split;
}

Dims concatenated_shape(int count, FunctionRef<Dims(int)> shape_of, int axis) {
  // As in ONNX Runtime, an input that adds nothing to the axis may have any other sizes.
  std::optional<Dims> certain;
  std::optional<Dims> possible;
  Dim total = 0;
  for (int i = 0; i < count; ++i) {
    const Dims next = shape_of(i);
    total = total + next[axis];
    if (next[axis] == 0) continue;
    const bool is_certain = zero_implies(next[axis], 1);
    std::optional<Dims>& known = is_certain ? certain : possible;
    if (!known) known = next;
    for (int j = 0; j < std::ssize(next); ++j) {
      Dim& size = (*known)[j];
      if (j != axis)
        size = is_certain        ? unify(size, next[j], "the sizes beside the joined axis")
               : size == next[j] ? size
                                 : Dim::unknown();
    }
  }
  Dims shape = certain ? *certain : possible ? *possible : shape_of(0);
  shape[axis] = total;
  return shape;
}

}  // namespace whimbrel
