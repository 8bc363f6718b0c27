// Operators that cut tensors apart and join them.
#include <algorithm>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"
#include "ops/tensor/specs.h"

namespace whimbrel {
namespace {

class Concat final : public OperatorWithSpec<AxisSpec> {
 public:
  explicit Concat(Attributes& attributes)
      : OperatorWithSpec(
            {attributes.opset() < 4 ? attributes.get<int64_t>("axis", 1) : attributes.require<int64_t>("axis")}) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    common_type(io, 0, io.inputs() - 1);
    const int rank = io.rank(0);
    const int axis = attribute_axis(spec_.axis, rank);
    io.set_shape(0, Dims(rank, Dim::unknown()));
    io.set_shape(0, concatenated_shape(
                        io.inputs(), [&](int i) { return shape_of_rank(io, i, rank); }, axis));
  }

  void run(Call& io) const override {
    Tensor& out = io.output(0);
    const int axis = attribute_axis(spec_.axis, out.rank());
    const AxisSplit split = split_at(out.shape(), axis);
    int64_t to = 0;
    for (int i = 0; i < io.inputs(); ++i) {
      const int64_t width = io.input(i).shape()[axis] * split.inner;
      if (width == 0) continue;
      const Mover mover(io.input(i), out);
      if (split.outer == 1 && width <= cpu::kStreamGrain) {
        mover.copy(0, to, width);
      } else {
        mover.copy_box({split.outer, width}, 0, {width, 1}, to, {split.length * split.inner, 1}, io.compute());
      }
      to += width;
    }
  }
};

class Split final : public OperatorWithSpec<AxisSpec> {
 public:
  explicit Split(Attributes& attributes)
      : OperatorWithSpec({attributes.get<int64_t>("axis", 0)}), may_be_uneven_(attributes.opset() >= 18) {
    const Ints sizes = attributes.get("split", Ints());
    sizes_ = Dims(sizes.begin(), sizes.end());
    const int64_t count = attributes.get<int64_t>("num_outputs", attributes.outputs());
    if (count != attributes.outputs() || count == 0) {
      fail(ErrorCode::InvalidModel, "it has {} outputs, but must give {} parts", attributes.outputs(), count);
    }
  }

  void infer(Inference& io) const override {
    const int count = io.outputs();
    for (int i = 0; i < count; ++i) io.set_type(i, io.type(0));
    Dims shape = io.shape(0);
    const int axis = attribute_axis(spec_.axis, io.rank(0));
    const Dim length = shape[axis];
    Dims sizes = io.has_input(1) ? sizes_input(io, 1) : sizes_;
    if (sizes.empty()) {
      const bool even = !may_be_uneven_ || length / count * count == length;
      sizes = Dims(count, even ? length / count : (length + (count - 1)) / count);
      if (!even) sizes.back() = length - sizes[0] * (count - 1);
    }
    Dim total = 0;
    for (const Dim size : sizes) total = total + size;
    if (sizes.size() != count || differ(total, length)) {
      fail(ErrorCode::InvalidArgument, "cannot split a size of {} into {} parts of sizes {}", length, count, sizes);
    }
    for (int i = 0; i < count; ++i) {
      shape[axis] = checked_size(sizes[i]);
      io.set_shape(i, shape);
    }
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int axis = attribute_axis(spec_.axis, in.rank());
    const AxisSplit split = split_at(in.shape(), axis);
    int64_t from = 0;
    for (int i = 0; i < io.outputs(); ++i) {
      const int64_t width = io.output_shape(i)[axis] * split.inner;
      if (io.has_output(i) && width > 0 && !(split.outer == 1 && try_view(io, i, in, from))) {
        Mover(in, io.output(i))
            .copy_box({split.outer, width}, from, {split.length * split.inner, 1}, 0, {width, 1}, io.compute());
      }
      from += width;
    }
  }

 private:
  bool may_be_uneven_;
  Dims sizes_;
};

struct SliceBounds {
  Dims starts;
  Dims ends;
  Dims axes;
  Dims steps;

  int axis(size_t i, int rank) const {
    return input_axis(axes.empty() ? static_cast<int64_t>(i) : axes[i].number(), rank);
  }
  Dim step(size_t i) const { return steps.empty() ? 1 : steps[i]; }
};

template <class Io, class Reader>
SliceBounds read_bounds(const SliceSpec& spec, const Io& io, const Reader& ints) {
  const auto optional = [&](int index) { return io.has_input(index) ? ints(index) : Dims(); };
  SliceBounds bounds = io.has_input(1) ? SliceBounds{ints(1), ints(2), optional(3), optional(4)}
                                       : SliceBounds{spec.starts, spec.ends, spec.axes};
  const auto fits = [&](const Dims& list) { return list.empty() || list.size() == bounds.starts.size(); };
  if (bounds.ends.size() != bounds.starts.size() || !fits(bounds.axes) || !fits(bounds.steps)) {
    fail(ErrorCode::InvalidArgument, "the starts {}, ends {}, axes {} and steps {} differ in length", bounds.starts,
         bounds.ends, bounds.axes, bounds.steps);
  }
  return bounds;
}

int64_t first_index(int64_t size, int64_t start, int64_t step) {
  return std::clamp<int64_t>(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
}

class Slice final : public OperatorWithSpec<SliceSpec> {
 public:
  explicit Slice(Attributes& attributes) {
    if (attributes.opset() >= 10) return;
    const auto dims = [](const Ints& list) { return Dims(list.begin(), list.end()); };
    spec_ = {dims(attributes.require<Ints>("starts")), dims(attributes.require<Ints>("ends")),
             dims(attributes.get("axes", Ints()))};
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = io.shape(0);
    io.set_shape(0, Dims(shape.size(), Dim::unknown()));
    const SliceBounds bounds = read_bounds(spec_, io, [&](int index) { return sizes_input(io, index); });
    Shape seen(shape.size(), 0);
    for (size_t i = 0; i < bounds.starts.size(); ++i) {
      const int axis = bounds.axis(i, io.rank(0));
      if (seen[axis]++ != 0) fail(ErrorCode::InvalidArgument, "the axes {} name one twice", bounds.axes);
      if (bounds.step(i) == 0) fail(ErrorCode::InvalidArgument, "a step is 0");
      shape[axis] = length(shape[axis], bounds.starts[i], bounds.ends[i], bounds.step(i));
    }
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const Shape shape = io.output_shape(0);
    const auto [from, strides] = spec_.view(io);
    const Shape dense = cpu::dense_strides(shape);
    bool contiguous = true;
    for (int axis = 0; axis < in.rank(); ++axis) contiguous &= shape[axis] == 1 || strides[axis] == dense[axis];
    if (contiguous && try_view(io, 0, in, from)) return;
    Mover(in, io.output(0)).copy_box(shape, from, strides, 0, dense, io.compute());
  }

 private:
  static Dim length(Dim size, Dim start, Dim end, Dim step) {
    if (size == 0) return 0;
    if (size.is_number() && start.is_number() && end.is_number() && step.is_number()) {
      const int64_t n = size.number();
      const int64_t by = step.number();
      // Exporters write the largest integer for the far end in either direction.
      const bool is_open = by < 0 && (end == INT64_MAX || end == INT32_MAX);
      const int64_t last = is_open ? -1 : end.number() < 0 ? end.number() + n : end.number();
      const int64_t from = first_index(n, start.number(), by);
      const int64_t span =
          by > 0 ? std::clamp<int64_t>(last, 0, n) - from : from - std::clamp<int64_t>(last, -1, n - 1);
      return span <= 0 ? 0 : 1 + std::abs((span - 1) / by);
    }
    // With symbols, only bounds that cannot be clamped give a length.
    const auto inside = [&](Dim bound) { return never_negative(bound) && never_negative(size - bound); };
    if (end.is_number() && end.number() == INT64_MAX) end = size;
    if (!step.is_number() || step.number() < 0 || step.number() > INT32_MAX) return Dim::unknown();
    if (!inside(start) || !inside(end) || !never_negative(end - start)) return Dim::unknown();
    return (end - start + (step - 1)) / step;
  }
};

}  // namespace

SliceSpec::View SliceSpec::view(const Call& io) const {
  const Tensor& in = io.input(0);
  const SliceBounds bounds = read_bounds(*this, io, [&](int index) { return to_dims(io.input_ints(index)); });
  const Shape shape = io.output_shape(0);
  Shape strides = cpu::dense_strides(in.shape());
  int64_t from = 0;
  for (size_t i = 0; i < bounds.starts.size(); ++i) {
    const int axis = bounds.axis(i, in.rank());
    const int64_t step = bounds.step(i).number();
    from += first_index(in.shape()[axis], bounds.starts[i].number(), step) * strides[axis];
    if (shape[axis] > 1) strides[axis] *= step;
  }
  return {from, strides};
}

void add_slice_ops(Registry& ops) {
  ops.add<Concat>("Concat", since(1)).inputs(1, kAnyNumber).moves_data();
  ops.add<Split>("Split", since(1)).moves_data();
  ops.add<Split>("Split", since(13)).inputs(1, 2).moves_data();
  ops.add<Slice>("Slice", since(1)).moves_data();
  ops.add<Slice>("Slice", since(10)).inputs(3, 5).moves_data();
}

}  // namespace whimbrel
