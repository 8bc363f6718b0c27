#include "cpu/reduce/pool.h"

#include <cmath>
#include <limits>

#include "cpu/move/transpose.h"
#include "ops/math/reduce.h"
#include "ops/nn/pool_geometry.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

class Pool final : public OperatorWithSpec<PoolGeometry> {
 public:
  using Kind = PoolGeometry::Kind;

  Pool(Attributes& attributes, Kind kind, bool channels_last, bool global)
      : OperatorWithSpec({attributes, kind, channels_last, global}) {}

  void infer(Inference& io) const override {
    io.set_type(1, ElementType::Int64);
    io.set_type(0, io.type(0));
    Dims shape = spec_.is_global ? shape_of_rank(io, 0, 2, INT_MAX)
                                 : shape_of_rank(io, 0, static_cast<int>(spec_.kernel.size()) + 2);
    for (size_t i = 0; i + 2 < shape.size(); ++i)
      shape[spec_.first_axis + i] = spec_.is_global ? 1 : spec_.output_size(shape[spec_.first_axis + i], i);
    io.set_shape(1, shape);
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    if (spec_.is_global && spec_.kind != Kind::Norm) {
      AxisSet axes(in.rank(), false);
      std::fill_n(axes.begin() + spec_.first_axis, in.rank() - 2, true);
      return reduce_axes(io, spec_.kind == Kind::Max ? cpu::Reduction::Max : cpu::Reduction::Sum, in, axes,
                         io.output(0), spec_.kind == Kind::Max ? 1 : reduced_count(in.shape(), axes));
    }
    const cpu::PoolAxes axes = spec_.axes(in.shape());
    if (suits_axes(io, axes)) {
      const bool is_last = spec_.first_axis == 1;
      return cpu::pool_by_axes(pool_kind(), axes, in.type(), in.raw_data(), io.output(0).raw_data(),
                               in.shape()[0] * (is_last ? 1 : in.shape()[1]), is_last ? in.shape().back() : 1,
                               io.compute());
    }
    const bool has_kernel =
        in.type() == ElementType::Float32 ? spec_.kind != Kind::Norm : is_byte(in.type()) && spec_.kind == Kind::Max;
    if (spec_.first_axis == 1 || (has_kernel && !io.has_output(1))) return run_vectorised(io, axes);
    io.mark_generic();
    int64_t* indices = spec_.kind == Kind::Max && io.has_output(1) ? io.output<int64_t>(1) : nullptr;
    with_type<float, double, int8_t, uint8_t>(in.type(), [&]<class T>() {
      T* out = io.output<T>(0);
      const int64_t grain = 1 + 4096 / std::max<int64_t>(axes[0].kernel, 1) / std::max<int64_t>(axes[1].kernel, 1) /
                                    std::max<int64_t>(axes[2].kernel, 1);
      io.compute().parallel_ranges(io.output(0).size(), grain, [&](int64_t begin, int64_t end, int) {
        Window window{};
        for (int64_t i = begin, unused = 0, x = axes[2].output; i < end; ++i, ++x) {
          if (x == axes[2].output) window = window_at(axes, i, x);
          window.taps[2] = axes[2].taps(x);
          const double value =
              pool_one(axes, in.data<T>(), window, indices != nullptr ? indices[i] : unused, io.compute());
          out[i] = static_cast<T>(std::is_integral_v<T> ? std::clamp<double>(value, std::numeric_limits<T>::lowest(),
                                                                             std::numeric_limits<T>::max())
                                                        : value);
        }
      });
    });
  }

 private:
  cpu::PoolKind pool_kind() const {
    using enum cpu::PoolKind;
    return spec_.kind == Kind::Max ? Max : spec_.counts_padding ? AverageWithPadding : Average;
  }

  // Whether vectors should run along the pixels: where there are few channels, or where they come first and lines are
  // long enough.
  bool suits_axes(const Call& io, const cpu::PoolAxes& axes) const {
    const Tensor& in = io.input(0);
    const bool is_float = in.type() == ElementType::Float32 || in.type() == ElementType::Float64;
    if (spec_.kind == Kind::Norm || io.has_output(1) || in.size() == 0) return false;
    if (!is_float && !(is_byte(in.type()) && spec_.kind == Kind::Max)) return false;
    if (spec_.first_axis == 1 ? in.shape().back() >= 4
                              : (axes[2].output < 16 || axes[2].stride > 1) && in.shape()[0] * in.shape()[1] >= 8 &&
                                    in.type() != ElementType::Float64)
      return false;
    return std::ranges::all_of(axes, [](const cpu::PoolAxis& axis) {
      // Then every window has a tap in the input, and few taps reach nothing.
      return axis.dilation <= axis.input && axis.kernel <= 2 * axis.input && axis.taps(0).count > 0 &&
             axis.taps(axis.output - 1).count > 0 && axis.output <= 2 * axis.input;
    });
  }

  void run_vectorised(Call& io, const cpu::PoolAxes& axes) const {
    const cpu::PoolKind kind = pool_kind();
    const Tensor& in = io.input(0);
    Tensor& out = io.output(0);
    const Compute& compute = io.compute();
    const auto pool = [&](const Tensor& from, Tensor& to, int64_t samples, int64_t channels) {
      if (!is_byte(in.type()))
        return cpu::pool_channels_last(kind, axes, from.data<float>(), to.data<float>(), samples, channels, compute);
      cpu::max_pool_codes(axes, from.raw_data(), to.raw_data(), in.type() == ElementType::Int8, samples, channels,
                          compute);
    };
    if (spec_.first_axis == 1) return pool(in, out, in.shape()[0], in.shape().back());
    // All planes of all samples become the channels of one.
    const int64_t planes = in.shape()[0] * in.shape()[1];
    const size_t width = element_size(in.type());
    Tensor from = io.temporary(in.type(), {in.size()});
    Tensor to = io.temporary(in.type(), {out.size()});
    cpu::transpose(in.raw_data(), from.raw_data(), {planes, in.size() / planes}, {1, 0}, width, compute);
    pool(from, to, 1, planes);
    cpu::transpose(to.raw_data(), out.raw_data(), {out.size() / planes, planes}, {1, 0}, width, compute);
  }

  struct Window {
    cpu::PoolAxis::Taps taps[3];
    // The first element of its plane of the input.
    int64_t plane;
  };

  // Of an element of a channels-first output, but for the taps along the width. `x` becomes its position there.
  static Window window_at(const cpu::PoolAxes& axes, int64_t element, int64_t& x) {
    Window window{};
    x = element % axes[2].output;
    element /= axes[2].output;
    for (int axis = 1; axis >= 0; element /= axes[axis--].output)
      window.taps[axis] = axes[axis].taps(element % axes[axis].output);
    window.plane = element * axes[0].input * axes[1].input * axes[2].input;
    return window;
  }

  // For Max, `index` becomes the position of the input that it gives.
  template <class T>
  double pool_one(const cpu::PoolAxes& axes, const T* in, const Window& window, int64_t& index,
                  const Compute& compute) const {
    const auto& [taps, plane] = window;
    const int64_t count = taps[0].count * taps[1].count * taps[2].count;
    double total = spec_.kind == Kind::Max ? std::numeric_limits<float>::lowest() : 0;
    index = -1;
    for (int64_t i = 0, z = taps[0].first; i < taps[0].count; ++i, z += axes[0].dilation) {
      for (int64_t j = 0, y = taps[1].first; j < taps[1].count; ++j, y += axes[1].dilation) {
        compute.check_stop_at(i * taps[1].count + j, taps[2].count);
        for (int64_t k = 0, x = taps[2].first; k < taps[2].count; ++k, x += axes[2].dilation) {
          const int64_t at = (z * axes[1].input + y) * axes[2].input + x;
          const double value = in[plane + at];
          if (spec_.kind != Kind::Max) {
            total += spec_.kind == Kind::Norm ? std::pow(std::abs(value), spec_.power) : value;
            continue;
          }
          const bool is_better = index < 0 || value > total || std::isnan(value);
          const int64_t own = plane + (spec_.column_major ? (x * axes[1].input + y) * axes[0].input + z : at);
          total = is_better ? value : total;
          index = is_better ? own : index;
        }
      }
    }
    if (spec_.kind == Kind::Max || count == 0) return total;
    if (spec_.kind == Kind::Norm) return std::pow(total, 1 / spec_.power);
    double divisor = 1;
    for (const cpu::PoolAxis::Taps& axis : taps)
      divisor *= static_cast<double>(spec_.counts_padding ? axis.padded_count : axis.count);
    return total / divisor;
  }
};

}  // namespace

void add_pool_ops(Registry& ops) {
  using Kind = PoolGeometry::Kind;
  for (const bool global : {false, true}) {
    const std::string prefix = global ? "Global" : "";
    ops.add<Pool>(prefix + "MaxPool", since(1), Kind::Max, false, global);
    ops.add<Pool>(prefix + "AveragePool", since(1), Kind::Average, false, global);
    ops.add<Pool>(prefix + "LpPool", since(1), Kind::Norm, false, global);
    ops.add<Pool>("whimbrel." + prefix + "MaxPool", since(1), Kind::Max, true, global);
    ops.add<Pool>("whimbrel." + prefix + "AveragePool", since(1), Kind::Average, true, global);
  }
}

}  // namespace whimbrel
