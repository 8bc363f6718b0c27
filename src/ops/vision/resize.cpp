#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/convert/number_types.h"
#include "cpu/elementwise/spans.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"
#include "ops/vision/listed_axes.h"
#include "ops/vision/resize_policy.h"

namespace whimbrel {
namespace {

// Upsample too, which is Resize as it was before opset 11.
class Resize final : public OperatorWithSpec<ResizePolicy> {
 public:
  explicit Resize(Attributes& attributes) : OperatorWithSpec(ResizePolicy(attributes)) {}

  void infer(Inference& io) const override { spec_.infer(io); }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const ResizedAxes axes = spec_.axes(io);
    if (std::none_of(axes.begin(), axes.end(), [](const ResizedAxis& axis) { return axis.changes(); }))
      return io.set_output(0, in);
    if (in.size() == 0) fail(ErrorCode::InvalidArgument, "cannot resize {} to {}", in.shape(), io.output_shape(0));

    Tensor& out = io.output(0);
    if (spec_.filter.is_nearest()) {
      in.type() == ElementType::String ? pick_strings(io, axes, in, out) : pick(io, axes, in, out);
    } else if (in.type() == ElementType::Float32) {
      interpolate<float>(io, axes, in, out);
    } else if (in.type() == ElementType::Float64) {
      interpolate<double>(io, axes, in, out);
    } else {
      interpolate_integers(io, axes, in, out);
    }
    if (spec_.filter.crops()) extrapolate(io, axes, out);
  }

 private:
  void pick(const Call& io, const ResizedAxes& axes, const Tensor& in, Tensor& out) const {
    std::vector<ResizeFilter::Table<float>> tables;
    detail::InlineVector<cpu::AxisTaps<float>> taps;
    for (const ResizedAxis& axis : axes) {
      if (axis.changes()) tables.push_back(spec_.filter.nearest(axis, io.compute()));
      taps.push_back(axis.changes() ? tables.back().taps : cpu::AxisTaps<float>{.size = axis.out});
    }
    cpu::resize_nearest(in.raw_data(), out.raw_data(), in.shape(), {taps.data(), taps.size()},
                        static_cast<int64_t>(element_size(in.type())), io.compute());
  }

  void pick_strings(const Call& io, const ResizedAxes& axes, const Tensor& in, Tensor& out) const {
    Tensor positions = io.temporary(ElementType::Int64, in.shape());
    std::iota(positions.data<int64_t>(), positions.data<int64_t>() + in.size(), int64_t{0});
    Tensor picked = io.temporary(ElementType::Int64, out.shape());
    pick(io, axes, positions, picked);
    const Mover mover(in, out);
    for (int64_t i = 0; i < out.size(); ++i) mover.copy(picked.data<int64_t>()[i], i);
  }

  // One axis at a time. Those that shrink go first, so that no step is larger than both ends, and the innermost axis,
  // which costs the most, goes where the tensor is smallest.
  template <class T>
  void interpolate(const Call& io, const ResizedAxes& axes, const Tensor& in, Tensor& out) const {
    detail::InlineVector<int> order;
    for (int axis = 0; axis < in.rank(); ++axis)
      if (axes[axis].out < axes[axis].in) order.push_back(axis);
    for (int axis = in.rank(); axis-- > 0;)
      if (axes[axis].changes() && axes[axis].out >= axes[axis].in) order.push_back(axis);

    Tensor source = in;
    for (const int axis : order) {
      Shape shape = source.shape();
      const AxisSplit split = split_at(shape, axis);
      shape[axis] = axes[axis].out;
      Tensor target = axis == order.back() ? out : io.temporary(in.type(), shape);
      const ResizeFilter::Table<T> table = spec_.filter.weighted<T>(axes[axis], io.compute());
      cpu::interpolate_axis<T>(source.data<T>(), target.data<T>(), split.outer, split.length, split.inner, table.taps,
                               io.compute());
      source = std::move(target);
    }
  }

  // In doubles, which are up to 8 times as large, so it goes a slab at a time.
  void interpolate_integers(const Call& io, const ResizedAxes& axes, const Tensor& in, Tensor& out) const {
    constexpr int64_t kSlabElements = int64_t{1} << 16;
    constexpr int64_t kEnoughSlabs = 64;
    if (!is_integer(in.type()) || bit_width(in.type()) < 8) unsupported_type(in.type());
    const auto* cut =
        std::ranges::max_element(axes, {}, [&](const ResizedAxis& axis) { return std::min(axis.out, kEnoughSlabs); });
    const auto axis = static_cast<int>(cut - axes.begin());
    const ResizeFilter::Table<double> table =
        cut->changes() ? spec_.filter.weighted<double>(*cut, io.compute()) : ResizeFilter::Table<double>();
    ResizedAxes others = axes;
    const int64_t step = std::max<int64_t>(kSlabElements / (std::max(in.size(), out.size()) / cut->out + 1), 1);
    for (int64_t first = 0; first < cut->out; first += step) {
      io.compute().check_stop();
      const int64_t count = std::min(step, cut->out - first);
      Tensor wide = cut->changes() ? interpolate_slab(io, in, axis, table.taps, first, count)
                                   : widened_slab(io, in, axis, first, count);
      others[axis] = {count, count};
      Shape shape = out.shape();
      shape[axis] = count;
      if (std::ranges::any_of(others, &ResizedAxis::changes)) {
        Tensor resized = io.temporary(ElementType::Float64, shape);
        interpolate<double>(io, others, wide, resized);
        wide = resized;
      }
      round_to_range(wide, in.type());
      const Tensor narrow = as_type(io, wide, in.type());
      const Shape strides = cpu::dense_strides(out.shape());
      Mover(narrow, out).copy_box(shape, 0, cpu::dense_strides(shape), first * strides[axis], strides, io.compute());
    }
  }

  static Tensor widened_slab(const Call& io, const Tensor& in, int axis, int64_t first, int64_t count) {
    Shape shape = in.shape();
    shape[axis] = count;
    Tensor slab = io.temporary(in.type(), shape);
    const Shape strides = cpu::dense_strides(in.shape());
    Mover(in, slab).copy_box(shape, first * strides[axis], strides, 0, cpu::dense_strides(shape), io.compute());
    return as_type(io, slab, ElementType::Float64);
  }

  // `count` positions of the result along one axis, with the other axes as they are.
  static Tensor interpolate_slab(const Call& io, const Tensor& in, int axis, cpu::AxisTaps<double> taps, int64_t first,
                                 int64_t count) {
    std::vector<int32_t> sources;
    std::vector<double> weights;
    for (int64_t at = first; at < taps.taps * taps.size; at += taps.size) {
      sources.insert(sources.end(), taps.sources + at, taps.sources + at + count);
      weights.insert(weights.end(), taps.weights + at, taps.weights + at + count);
    }
    const auto [lowest, highest] = std::ranges::minmax(sources);
    for (int32_t& source : sources) source -= lowest;
    const Tensor slab = widened_slab(io, in, axis, lowest, highest - lowest + 1);
    Shape shape = slab.shape();
    const AxisSplit split = split_at(shape, axis);
    shape[axis] = count;
    Tensor result = io.temporary(ElementType::Float64, shape);
    cpu::interpolate_axis<double>(slab.data<double>(), result.data<double>(), split.outer, split.length, split.inner,
                                  {count, taps.taps, sources.data(), weights.data(), taps.ascending}, io.compute());
    return result;
  }

  static void round_to_range(Tensor& wide, ElementType type) {
    double low = 0;
    double high = 0;
    cpu::with_number_type(type, [&]<class T>() {
      low = static_cast<double>(std::numeric_limits<T>::lowest());
      high = static_cast<double>(std::numeric_limits<T>::max());
      if (sizeof(T) == sizeof(double)) high = std::nextafter(high, 0.0);
    });
    cpu::double_span(cpu::UnaryKind::Round)(wide.raw_data(), wide.raw_data(), wide.size());
    for (double& value : wide.values<double>()) value = std::min(std::max(value, low), high);
  }

  void extrapolate(const Call& io, const ResizedAxes& axes, Tensor& out) const {
    const Tensor value = as_type(io, Tensor::view(ElementType::Float32, {}, &spec_.extrapolation), out.type());
    const Mover mover(value, out);
    for (int axis = 0; axis < out.rank(); ++axis) {
      const AxisSplit split = split_at(out.shape(), axis);
      for (int64_t p = 0; p < split.length && axes[axis].changes(); ++p) {
        if (!spec_.filter.extrapolates(axes[axis], p)) continue;
        mover.copy_box({split.outer, split.inner}, 0, {0, 0}, p * split.inner, {split.length * split.inner, 1},
                       io.compute());
      }
    }
  }
};

// Upsample has no later form, whatever opset a model imports.
std::unique_ptr<Operator> refuse_upsample(Attributes& attributes) {
  fail(ErrorCode::InvalidModel, "Upsample does not exist in opset {}; Resize replaces it", attributes.opset());
}

class CenterCropPad final : public Operator {
 public:
  explicit CenterCropPad(Attributes& attributes) : axes_(attributes.get<Ints>("axes", {})) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = io.shape(0);
    const Shape axes = listed_axes(axes_, io.rank(0));
    const Dims sizes = sizes_input(io, 1);
    expect_count(sizes.size(), axes.size(), "'shape'");
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = checked_size(sizes[i]);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    Tensor& out = io.output(0);
    fill_zeros(out);
    if (in.size() == 0) return;
    const Shape from_strides = broadcast_strides(in.shape(), in.rank());
    const Shape to_strides = broadcast_strides(out.shape(), in.rank());
    Shape box;
    int64_t from = 0;
    int64_t to = 0;
    for (int axis = 0; axis < in.rank(); ++axis) {
      box.push_back(std::min(in.shape()[axis], out.shape()[axis]));
      from += (in.shape()[axis] - box.back()) / 2 * from_strides[axis];
      to += (out.shape()[axis] - box.back()) / 2 * to_strides[axis];
    }
    Mover(in, out).copy_box(box, from, from_strides, to, to_strides, io.compute());
  }

 private:
  Ints axes_;
};

}  // namespace

void add_resize_ops(Registry& ops) {
  ops.add<Resize>("Upsample", since(1));
  ops.add<Resize>("Upsample", since(9)).inputs(2);
  ops.add<Resize>("Upsample", since(11)).inputs(2).make = refuse_upsample;
  ops.add<Resize>("Resize", since(10)).inputs(2);
  ops.add<Resize>("Resize", since(11)).inputs(1, 4);
  ops.add<CenterCropPad>("CenterCropPad", since(18)).inputs(2).moves_data();
}

}  // namespace whimbrel
