#include "cpu/vector/pool.h"

#include <cmath>
#include <limits>

#include "cpu/vector/transpose.h"
#include "ops/math/reduce.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

enum class Kind { Max, Average, Norm };
enum class Layout { ChannelsFirst, ChannelsLast };
enum class AutoPad { None, SameUpper, SameLower, Valid };

class Pool final : public Operator {
 public:
  Pool(Attributes& attributes, Kind kind, Layout layout, bool global)
      : kind_(kind), first_(layout == Layout::ChannelsLast ? 1 : 2), global_(global) {
    if (kind == Kind::Norm) {
      power_ =
          attributes.opset() < 2 ? attributes.get("p", 2.0F) : static_cast<double>(attributes.get<int64_t>("p", 2));
    }
    if (global) return;
    kernel_ = attributes.require<Ints>("kernel_shape");
    const size_t rank = kernel_.size();
    if (rank < 1 || rank > 3) fail(ErrorCode::UnsupportedOperator, "pooling over {} axes is not supported", rank);
    const auto list = [&](const char* name, size_t count, int64_t least) {
      Ints values = attributes.get(name, Ints());
      if (values.empty()) values.assign(count, least);
      const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
      if (values.size() != count || !std::all_of(values.begin(), values.end(), fits)) {
        fail(ErrorCode::InvalidModel, "attribute '{}' is {}, but must be {} numbers from {} to {}", name,
             Shape(values.begin(), values.end()), count, least, INT32_MAX);
      }
      return values;
    };
    kernel_ = list("kernel_shape", rank, 1);
    strides_ = list("strides", rank, 1);
    dilations_ = list("dilations", rank, 1);
    pads_ = list("pads", 2 * rank, 0);
    auto_pad_ = attributes.choice<AutoPad>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
    if (auto_pad_ != AutoPad::None) pads_.assign(2 * rank, 0);
    ceil_ = attributes.get("ceil_mode", false);
    counts_padding_ = kind == Kind::Average && attributes.get("count_include_pad", false);
    column_major_ = kind == Kind::Max && attributes.get("storage_order", false);
  }

  void infer(Inference& io) const override {
    io.set_type(1, ElementType::Int64);
    io.set_type(0, io.type(0));
    Dims shape =
        global_ ? shape_of_rank(io, 0, 2, INT_MAX) : shape_of_rank(io, 0, static_cast<int>(kernel_.size()) + 2);
    for (size_t i = 0; i + 2 < shape.size(); ++i) shape[first_ + i] = global_ ? 1 : output_size(shape[first_ + i], i);
    io.set_shape(1, shape);
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    if (global_ && kind_ != Kind::Norm) {
      AxisSet axes(in.rank(), false);
      std::fill_n(axes.begin() + first_, in.rank() - 2, true);
      return reduce_axes(io, kind_ == Kind::Max ? cpu::Reduction::Max : cpu::Reduction::Sum, in, axes, io.output(0),
                         kind_ == Kind::Max ? 1 : reduced_count(in.shape(), axes));
    }
    const cpu::PoolAxes axes = geometry(in.shape());
    const bool has_kernel =
        in.type() == ElementType::Float32 ? kind_ != Kind::Norm : is_byte(in.type()) && kind_ == Kind::Max;
    if (first_ == 1 || (has_kernel && !io.has_output(1))) return run_vectorised(io, axes);
    int64_t* indices = kind_ == Kind::Max && io.has_output(1) ? io.output<int64_t>(1) : nullptr;
    with_type<float, double, int8_t, uint8_t>(in.type(), [&]<class T>() {
      T* out = io.output<T>(0);
      const int64_t grain = 1 + 4096 / std::max<int64_t>(axes[0].kernel, 1) / std::max<int64_t>(axes[1].kernel, 1) /
                                    std::max<int64_t>(axes[2].kernel, 1);
      io.compute().parallel_ranges(io.output(0).size(), grain, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin, unused = 0; i < end; ++i) {
          const double value = pool_one(axes, in.data<T>(), i, indices != nullptr ? indices[i] : unused, io.compute());
          out[i] = static_cast<T>(std::is_integral_v<T> ? std::clamp<double>(value, std::numeric_limits<T>::lowest(),
                                                                             std::numeric_limits<T>::max())
                                                        : value);
        }
      });
    });
  }

 private:
  bool pads_to_same() const { return auto_pad_ == AutoPad::SameUpper || auto_pad_ == AutoPad::SameLower; }
  int64_t extent(size_t i) const { return (kernel_[i] - 1) * dilations_[i] + 1; }

  Dim output_size(Dim input, size_t i) const {
    const int64_t stride = strides_[i];
    if (pads_to_same()) return (input + (stride - 1)) / stride;
    const Dim room = input + (pads_[i] + pads_[i + kernel_.size()] - extent(i));
    // As in ONNX Runtime, a window that passes the end by less than a stride still gives a result.
    if (!input.is_number())
      return ceil_ || (stride > 1 && !never_negative(room)) ? Dim::unknown() : (room + stride) / stride;
    if (room.number() < 0 && room.number() > -stride && input != 0) return 1;
    const int64_t reach = (room + (ceil_ ? 2 * stride - 1 : stride)).number();
    if (reach < 0) fail(ErrorCode::InvalidArgument, "a window of {} does not fit a size of {}", extent(i), input);
    const int64_t count = reach / stride;
    // A window that would start in the padding at the end is left out.
    return ceil_ && count > 0 && (count - 1) * stride >= input.number() + pads_[i] ? count - 1 : count;
  }

  cpu::PoolAxes geometry(const Shape& shape) const {
    cpu::PoolAxes axes;
    if (global_) axes[2].input = axes[2].kernel = element_count({shape.begin() + 2, shape.end()});
    for (size_t i = 0, rank = kernel_.size(); i < rank; ++i) {
      const int64_t input = shape[first_ + i];
      cpu::PoolAxis& axis = axes[3 - rank + i];
      axis = {input, output_size(input, i).number(), kernel_[i], strides_[i], dilations_[i], pads_[i], pads_[i + rank]};
      if (!pads_to_same()) continue;
      const int64_t total = std::max<int64_t>((axis.output - 1) * axis.stride + extent(i) - input, 0);
      axis.pad_begin = auto_pad_ == AutoPad::SameUpper ? total / 2 : total - total / 2;
      axis.pad_end = total - axis.pad_begin;
    }
    return axes;
  }

  void run_vectorised(Call& io, const cpu::PoolAxes& axes) const {
    using cpu::PoolKind;
    const PoolKind kind = kind_ == Kind::Max ? PoolKind::Max
                          : counts_padding_  ? PoolKind::AverageWithPadding
                                             : PoolKind::Average;
    const Tensor& in = io.input(0);
    Tensor& out = io.output(0);
    const Compute& compute = io.compute();
    const auto pool = [&](const Tensor& from, Tensor& to, int64_t samples, int64_t channels) {
      if (!is_byte(in.type()))
        return cpu::pool_channels_last(kind, axes, from.data<float>(), to.data<float>(), samples, channels, compute);
      cpu::max_pool_codes(axes, from.raw_data(), to.raw_data(), in.type() == ElementType::Int8, samples, channels,
                          compute);
    };
    if (first_ == 1) return pool(in, out, in.shape()[0], in.shape().back());
    // All planes of all samples become the channels of one.
    const int64_t planes = in.shape()[0] * in.shape()[1];
    const size_t width = element_size(in.type());
    Tensor from = io.temporary(in.type(), {in.size()});
    Tensor to = io.temporary(in.type(), {out.size()});
    cpu::transpose(in.raw_data(), from.raw_data(), {planes, in.size() / planes}, {1, 0}, width, compute);
    pool(from, to, 1, planes);
    cpu::transpose(to.raw_data(), out.raw_data(), {out.size() / planes, planes}, {1, 0}, width, compute);
  }

  // One element of a channels-first output. For Max, `index` becomes the position of its input.
  template <class T>
  double pool_one(const cpu::PoolAxes& axes, const T* in, int64_t position, int64_t& index,
                  const Compute& compute) const {
    cpu::PoolAxis::Taps taps[3];
    int64_t count = 1;
    double padded_count = 1;
    for (int axis = 2; axis >= 0; position /= axes[axis--].output) {
      taps[axis] = axes[axis].taps(position % axes[axis].output);
      count *= taps[axis].count;
      padded_count *= static_cast<double>(taps[axis].padded_count);
    }
    const int64_t plane = position * axes[0].input * axes[1].input * axes[2].input;
    double total = kind_ == Kind::Max ? std::numeric_limits<float>::lowest() : 0;
    index = -1;
    for (int64_t tap = 0; tap < count; ++tap) {
      compute.check_stop_at(tap);
      const int64_t z = taps[0].first + tap / taps[2].count / taps[1].count * axes[0].dilation;
      const int64_t y = taps[1].first + tap / taps[2].count % taps[1].count * axes[1].dilation;
      const int64_t x = taps[2].first + tap % taps[2].count * axes[2].dilation;
      const int64_t at = (z * axes[1].input + y) * axes[2].input + x;
      const double value = in[plane + at];
      if (kind_ != Kind::Max) {
        total += kind_ == Kind::Norm ? std::pow(std::abs(value), power_) : value;
      } else if (tap == 0 || value > total || std::isnan(value)) {
        total = value;
        index = plane + (column_major_ ? (x * axes[1].input + y) * axes[0].input + z : at);
      }
    }
    if (kind_ == Kind::Max || count == 0) return total;
    if (kind_ == Kind::Norm) return std::pow(total, 1 / power_);
    return total / (counts_padding_ ? padded_count : static_cast<double>(count));
  }

  Kind kind_;
  // The first spatial axis.
  int first_;
  bool global_;
  double power_ = 2;
  Ints kernel_;
  Ints strides_;
  Ints dilations_;
  Ints pads_;
  AutoPad auto_pad_ = AutoPad::None;
  bool ceil_ = false;
  bool counts_padding_ = false;
  bool column_major_ = false;
};

}  // namespace

void add_pool_ops(Registry& ops) {
  for (const bool global : {false, true}) {
    const std::string prefix = global ? "Global" : "";
    ops.add<Pool>(prefix + "MaxPool", since(1), Kind::Max, Layout::ChannelsFirst, global);
    ops.add<Pool>(prefix + "AveragePool", since(1), Kind::Average, Layout::ChannelsFirst, global);
    ops.add<Pool>(prefix + "LpPool", since(1), Kind::Norm, Layout::ChannelsFirst, global);
    ops.add<Pool>("whimbrel." + prefix + "MaxPool", since(1), Kind::Max, Layout::ChannelsLast, global);
    ops.add<Pool>("whimbrel." + prefix + "AveragePool", since(1), Kind::Average, Layout::ChannelsLast, global);
  }
}

}  // namespace whimbrel
