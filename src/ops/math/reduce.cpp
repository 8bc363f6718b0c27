#include "ops/math/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/convert/number_types.h"
#include "cpu/elementwise/binary.h"
#include "cpu/elementwise/spans.h"
#include "cpu/move/walk.h"
#include "ops/math/lines.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

using cpu::Reduction;

template <class T>
T identity_of(Reduction kind) {
  using Limits = std::numeric_limits<T>;
  if (kind == Reduction::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (kind == Reduction::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return kind == Reduction::Product ? 1 : 0;
}

void reduce_middle(const Call& io, Reduction kind, const Tensor& in, Tensor& out, AxisSplit split, int64_t divisor) {
  if (!cpu::with_number_type(in.type(), []<class T>() {})) unsupported_type(in.type());
  if (has_many_short_lines(split))
    return reduce_middle(io, kind, lines_to_columns(io, in, split), out, as_columns(split), divisor);
  if (in.type() == ElementType::Float32) {
    return cpu::reduce(kind, in.data<float>(), out.data<float>(), split.outer, split.length, split.inner,
                       static_cast<float>(divisor), io.compute());
  }
  if (is_integer(out.type()) && divisor == 0)
    fail(ErrorCode::InvalidArgument, "the mean of zero integers is undefined");
  if (split.length > 0) {
    cpu::reduce_any(kind, in, out, split.outer, split.length, split.inner, io.compute());
  } else {
    cpu::with_number_type(out.type(), [&]<class T>() { std::ranges::fill(out.values<T>(), identity_of<T>(kind)); });
  }
  if (divisor == 1) return;
  const Tensor count = as_type(io, Tensor::view(ElementType::Int64, {}, &divisor), out.type());
  cpu::binary(cpu::BinaryOp::Div, out, count, out, io.compute());
}

// Truth values are ordered as their bytes are.
Tensor as_numbers(const Tensor& tensor) {
  return tensor.type() == ElementType::Bool ? Tensor::view(ElementType::UInt8, tensor.shape(), tensor.raw_data())
                                            : tensor;
}

// What follows, or surrounds, the fold.
enum class Finish { None, Mean, Sqrt, Log, LogOfExponentials };

class Reduce final : public OperatorWithSpec<ReduceSpec> {
 public:
  Reduce(Attributes& attributes, Reduction kind, Finish finish, bool axes_are_input)
      : kind_(kind), finish_(finish), keep_(attributes.get("keepdims", true)) {
    if (axes_are_input) {
      spec_.none_means_none = attributes.get("noop_with_empty_axes", false);
    } else {
      const Ints axes = attributes.get("axes", Ints());
      spec_.fixed_axes = Shape(axes.begin(), axes.end());
    }
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims shape = io.shape(0);
    if (keep_) io.set_shape(0, Dims(shape.size(), Dim::unknown()));
    const AxisSet axes = spec_.choose(io.has_input(1) ? to_shape(io.ints(1)) : spec_.fixed_axes, shape.size());
    Dims result;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!axes[axis] || keep_) result.push_back(axes[axis] ? 1 : shape[axis]);
    }
    io.set_shape(0, std::move(result));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const AxisSet axes = spec_.choose(io.has_input(1) ? io.input_ints(1) : spec_.fixed_axes, in.rank());
    Tensor& out = io.output(0);
    const ElementType wide = working_type(in.type());
    if (wide == in.type()) return compute(io, in, axes, out);
    if (kind_ == Reduction::Max || kind_ == Reduction::Min) {
      Tensor extremes = as_numbers(out);
      if (in.size() == 0 && in.type() == ElementType::Bool)
        return static_cast<void>(std::ranges::fill(out.values<bool>(), kind_ == Reduction::Min));
      if (bit_width(in.type()) >= 8) return compute(io, as_numbers(in), axes, extremes);
    }
    Tensor result = io.temporary(wide, out.shape());
    const bool widens_as_it_goes = bit_width(in.type()) >= 8 && finish_ != Finish::LogOfExponentials;
    compute(io, widens_as_it_goes ? as_numbers(in) : as_type(io, in, wide), axes, result);
    cpu::convert(result, out, io.compute());
  }

 private:
  ElementType working_type(ElementType type) const {
    if (type == ElementType::Float32 || type == ElementType::Float64) return type;
    if (!is_integer(type) && type != ElementType::Bool) unsupported_type(type);
    if (finish_ > Finish::Mean) return ElementType::Float64;
    return type == ElementType::UInt64 ? type : ElementType::Int64;
  }

  void compute(const Call& io, const Tensor& in, const AxisSet& axes, Tensor& out) const {
    if (finish_ == Finish::LogOfExponentials) return log_sum_exp(io, in, axes, out);
    reduce_axes(io, kind_, in, axes, out, finish_ == Finish::Mean ? reduced_count(in.shape(), axes) : 1);
    if (finish_ == Finish::Sqrt) cpu::apply(cpu::UnaryKind::Sqrt, out, out, io.compute());
    if (finish_ == Finish::Log) cpu::apply(cpu::UnaryKind::Log, out, out, io.compute());
  }

  static void log_sum_exp(const Call& io, const Tensor& in, const AxisSet& axes, Tensor& out) {
    Tensor top = io.temporary(in.type(), reduced_shape(in.shape(), axes));
    reduce_axes(io, Reduction::Max, in, axes, top);
    with_type<float, double>(top.type(), [&]<class T>() {
      for (T& x : top.values<T>()) x = std::isfinite(x) ? x : 0;
    });
    Tensor terms = io.temporary(in.type(), in.shape());
    cpu::binary(cpu::BinaryOp::Sub, in, top, terms, io.compute());
    cpu::apply(cpu::UnaryKind::Exp, terms, terms, io.compute());
    reduce_axes(io, Reduction::Sum, terms, axes, out);
    cpu::apply(cpu::UnaryKind::Log, out, out, io.compute());
    cpu::binary(cpu::BinaryOp::Add, out, top.reshaped(out.shape()), out, io.compute());
  }

  Reduction kind_;
  Finish finish_;
  bool keep_;
};

// ArgMax and ArgMin. A NaN counts as the extreme, as in NumPy.
class ArgExtreme final : public Operator {
 public:
  ArgExtreme(Attributes& attributes, bool largest)
      : axis_(attributes.get<int64_t>("axis", 0)),
        keep_(attributes.get("keepdims", true)),
        last_(attributes.get("select_last_index", false)),
        largest_(largest) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Int64);
    Dims shape = io.shape(0);
    const int axis = attribute_axis(axis_, io.rank(0));
    shape[axis] = 1;
    if (!keep_) shape.erase(shape.begin() + axis);
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override {
    const ElementType type = io.input(0).type();
    const AxisSplit split = split_at(io.input(0).shape(), attribute_axis(axis_, io.input(0).rank()));
    if (split.length == 0) fail(ErrorCode::InvalidArgument, "axis {} is empty, so it has no extreme", axis_);
    const Tensor in =
        is_integer(type) && bit_width(type) < 8 ? as_type(io, io.input(0), ElementType::Int8) : as_numbers(io.input(0));
    find_extremes(io, largest_ ? Reduction::Max : Reduction::Min, in, split, last_, io.output<int64_t>(0));
  }

 private:
  int64_t axis_;
  bool keep_;
  bool last_;
  bool largest_;
};

}  // namespace

void reduce_axes(const Call& io, Reduction kind, const Tensor& in, const AxisSet& axes, Tensor& out, int64_t divisor) {
  // Neighbouring axes that are all chosen, or all not, count as one. Chosen ones are at the odd positions.
  Shape groups{1, 1};
  for (int axis = 0; axis < in.rank(); ++axis) {
    if (in.shape()[axis] == 1) continue;
    if (groups.size() == 2 && groups[1] == 1 && !axes[axis]) {
      groups[0] *= in.shape()[axis];
    } else if (axes[axis] == (groups.size() % 2 == 0)) {
      groups.back() *= in.shape()[axis];
    } else {
      groups.push_back(in.shape()[axis]);
    }
  }
  Tensor partial;
  for (int group = static_cast<int>(groups.size() / 2 * 2 - 1); group > 1; group -= 2) {
    const AxisSplit split = split_at(groups, group);
    Tensor next = io.temporary(out.type(), {split.outer, split.inner});
    reduce_middle(io, kind, partial.type() == ElementType::Undefined ? in : partial, next, split, 1);
    partial = std::move(next);
    groups[group] = 1;
    if (kind <= Reduction::SumOfSquares) kind = Reduction::Sum;
  }
  const Tensor& rest = partial.type() == ElementType::Undefined ? in : partial;
  reduce_middle(io, kind, rest, out, split_at(groups, 1), divisor);
}

void find_extremes(const Call& io, Reduction kind, const Tensor& in, AxisSplit split, bool last, int64_t* positions) {
  if (!cpu::with_number_type(in.type(), []<class T>() {})) unsupported_type(in.type());
  if (has_many_short_lines(split))
    return find_extremes(io, kind, lines_to_columns(io, in, split), as_columns(split), last, positions);
  Tensor extremes = io.temporary(in.type(), {split.outer * split.inner});
  reduce_middle(io, kind, in, extremes, split, 1);
  cpu::locate_extremes(in, extremes, positions, split.outer, split.length, split.inner, last, io.compute());
}

Tensor mean_over(const Call& io, Reduction kind, const Tensor& in, const AxisSet& axes) {
  Tensor mean = io.temporary(in.type(), reduced_shape(in.shape(), axes));
  reduce_axes(io, kind, in, axes, mean, reduced_count(in.shape(), axes));
  return mean;
}

Shape reduced_shape(Shape shape, const AxisSet& axes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = axes[axis] ? 1 : shape[axis];
  return shape;
}

int64_t reduced_count(const Shape& shape, const AxisSet& axes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) count *= axes[axis] ? shape[axis] : 1;
  return count;
}

void add_reduce_ops(Registry& ops) {
  const auto add = [&](const char* name, Reduction kind, Finish finish, int axes_input_opset = 18) {
    ops.add<Reduce>(name, since(1), kind, finish, false);
    ops.add<Reduce>(name, since(axes_input_opset), kind, finish, true).inputs(1, 2);
  };
  add("ReduceSum", Reduction::Sum, Finish::None, 13);
  add("ReduceMean", Reduction::Sum, Finish::Mean);
  add("ReduceL1", Reduction::SumOfMagnitudes, Finish::None);
  add("ReduceL2", Reduction::SumOfSquares, Finish::Sqrt);
  add("ReduceSumSquare", Reduction::SumOfSquares, Finish::None);
  add("ReduceLogSum", Reduction::Sum, Finish::Log);
  add("ReduceLogSumExp", Reduction::Sum, Finish::LogOfExponentials);
  add("ReduceProd", Reduction::Product, Finish::None);
  add("ReduceMax", Reduction::Max, Finish::None);
  add("ReduceMin", Reduction::Min, Finish::None);
  ops.add<ArgExtreme>("ArgMax", since(1), true);
  ops.add<ArgExtreme>("ArgMin", since(1), false);
}

AxisSet ReduceSpec::choose(const Shape& listed, size_t rank) const {
  AxisSet axes(rank, listed.empty() && !none_means_none);
  for (const int64_t axis : listed) axes[input_axis(axis, static_cast<int64_t>(rank))] = true;
  return axes;
}

}  // namespace whimbrel
