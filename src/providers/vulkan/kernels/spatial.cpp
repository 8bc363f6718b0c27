// Pooling and resizing.
#include "ops/tensor/as_type.h"
#include "ops/vision/listed_axes.h"
#include "ops/vision/resize_filter.h"
#include "providers/vulkan/kernels/movement.h"

namespace whimbrel::vulkan {
namespace {

using enum ElementType;

// One invocation walks a whole window.
constexpr int64_t kLargestWindow = 16384;

std::optional<Kernel> pool(const Node& node, Attributes& attributes) {
  const auto window = attributes.require<Ints>("kernel_shape");
  const int64_t taps = element_count({window.begin(), window.end()});
  const uint32_t kind = node.op == "MaxPool"                         ? kPoolMax
                        : node.op == "LpPool"                        ? kPoolNorm
                        : attributes.get("count_include_pad", false) ? kPoolAverageWithPadding
                                                                     : kPoolAverage;
  const bool takes_bytes = kind == kPoolMax && (input_type(node) == UInt8 || input_type(node) == Int8);
  if ((!takes_floats(node) && !takes_bytes) || taps > kLargestWindow || (kind == kPoolNorm && node.opset < 2))
    return std::nullopt;
  const auto padding = attributes.get<std::string>("auto_pad", "NOTSET");
  return Kernel{[=, strides = attributes.get("strides", Ints()), dilations = attributes.get("dilations", Ints()),
                 pads = padding == "NOTSET" ? attributes.get("pads", Ints()) : Ints(),
                 power = static_cast<float>(attributes.get<int64_t>("p", 2))](const Launch& launch) {
    const Tensor in = launch.input(0);
    const Tensor out = launch.stream.allocate(in.type(), launch.io.output_shape(0));
    enum { kSize, kCount, kWindow, kStride, kDilation, kBefore, kAfter };
    std::array<std::array<int64_t, 3>, 7> lists{{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}}};
    for (size_t i = 0, rank = window.size(); i < rank; ++i) {
      std::array<int64_t, 7> axis{in.shape()[i + 2],
                                  out.shape()[i + 2],
                                  window[i],
                                  strides.empty() ? 1 : strides[i],
                                  dilations.empty() ? 1 : dilations[i],
                                  pads.empty() ? 0 : pads[i],
                                  pads.empty() ? 0 : pads[i + rank]};
      if (padding.starts_with("SAME")) {
        const int64_t reach = (axis[kCount] - 1) * axis[kStride] + (axis[kWindow] - 1) * axis[kDilation] + 1;
        const int64_t total = std::max<int64_t>(reach - axis[kSize], 0);
        axis[kBefore] = padding == "SAME_UPPER" ? total / 2 : total - total / 2;
        axis[kAfter] = total - axis[kBefore];
      }
      for (size_t list = 0; list < lists.size(); ++list) lists[list][3 - rank + i] = axis[list];
    }
    Push push = Push{out.size()}.add_bits(bits_of(power));
    for (const auto& list : lists) push.add(list);
    launch.stream.dispatch_each({"pool", {storage_of(in.type()), kind}}, {out, in}, push, out.size(), 8 * taps);
    launch.give(out);
  }};
}

// The CPU's filter writes a table for each axis, and the device applies them in turn.
class Resize {
 public:
  explicit Resize(Attributes& attributes)
      : filter_(attributes),
        scales_input_(attributes.opset() < 11 ? 1 : 2),
        axes_(attributes.get("axes", Ints())),
        policy_(attributes.get<std::string>("keep_aspect_ratio_policy", "stretch")),
        extrapolation_(attributes.get("extrapolation_value", 0.0F)) {}

  bool only_copies() const { return filter_.is_nearest() && !filter_.crops(); }

  void operator()(const Launch& launch) const {
    Tensor result = launch.input(0);
    if (result.size() == 0)
      fail(ErrorCode::InvalidArgument, "cannot resize {} to {}", result.shape(), launch.io.output_shape(0));
    std::vector<std::pair<int, ResizedAxis>> axes = describe(launch.io);
    // Those that shrink go first, so that no step is larger than both ends.
    std::stable_partition(axes.begin(), axes.end(), [](const auto& axis) { return axis.second.out < axis.second.in; });
    for (const auto& [index, axis] : axes) {
      const Compute& compute = launch.io.compute();
      const auto table = filter_.is_nearest() ? filter_.nearest(axis, compute) : filter_.weighted<float>(axis, compute);
      const Shape shape{table.taps.weights != nullptr ? table.taps.taps : 1, axis.out};
      result = resample(launch.stream, result, index, Tensor::view(Int32, shape, table.taps.sources),
                        table.taps.weights != nullptr ? Tensor::view(Float32, shape, table.taps.weights) : Tensor());
    }
    for (const auto& [index, axis] : axes) {
      if (!filter_.crops()) break;
      Tensor positions = launch.io.temporary(Int32, {axis.out});
      for (int32_t i = 0; i < axis.out; ++i) positions.data<int32_t>()[i] = filter_.extrapolates(axis, i) ? -1 : i;
      result = resample(launch.stream, result, index, positions, {}, bits_of(extrapolation_));
    }
    if (axes.empty())
      launch.stream.anticipate({"resample", {bit_width(result.type()) == 32 ? 0U + kWord : kUnsignedByte}});
    launch.give(result);
  }

 private:
  static constexpr int kRegion = 1;
  static constexpr int kSizes = 3;

  static std::vector<double> numbers(const Call& io, int index) {
    if (!io.has_input(index)) return {};
    const Tensor wide = as_type(io, io.input(index), Float64);
    return {wide.data<double>(), wide.data<double>() + wide.size()};
  }

  // Those that change.
  std::vector<std::pair<int, ResizedAxis>> describe(const Call& io) const {
    const Shape& in = io.input(0).shape();
    const Shape out = io.output_shape(0);
    const Shape listed = listed_axes(axes_, std::ssize(in));
    std::vector<double> scales = numbers(io, kSizes);
    for (size_t i = 0; i < scales.size(); ++i) scales[i] /= static_cast<double>(in[listed[i]]);
    if (scales.empty()) {
      scales = numbers(io, scales_input_);
    } else if (policy_ != "stretch") {
      scales.assign(scales.size(), policy_ == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
    }
    const std::vector<double> region = filter_.crops() ? numbers(io, kRegion) : std::vector<double>();
    if (!region.empty() && region.size() != 2 * listed.size())
      fail(ErrorCode::InvalidArgument, "'roi' has {} values, but needs {}", region.size(), 2 * listed.size());
    std::vector<std::pair<int, ResizedAxis>> axes;
    for (size_t i = 0; i < listed.size(); ++i) {
      const ResizedAxis axis{in[listed[i]], out[listed[i]], scales[i], region.empty() ? 0 : region[i],
                             region.empty() ? 1 : region[listed.size() + i]};
      if (axis.changes()) axes.emplace_back(listed[i], axis);
    }
    return axes;
  }

  ResizeFilter filter_;
  int scales_input_;
  Ints axes_;
  std::string policy_;
  float extrapolation_;
};

std::optional<Kernel> resize(const Node& node, Attributes& attributes) {
  const Resize kernel(attributes);
  if (node.opset < 9 || (!takes_floats(node) && !kernel.only_copies())) return std::nullopt;
  return Kernel{kernel, {1, 2, 3}};
}

}  // namespace

void add_spatial_kernels(KernelTable& table) {
  table["MaxPool"] = table["AveragePool"] = table["LpPool"] = pool;
  table["Resize"] = table["Upsample"] = resize;
}

}  // namespace whimbrel::vulkan
