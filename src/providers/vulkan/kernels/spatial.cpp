// Pooling and resizing.
#include "ops/nn/pool_geometry.h"
#include "ops/vision/resize_policy.h"
#include "providers/vulkan/kernels/movement.h"

namespace whimbrel::vulkan {
namespace {

using enum ElementType;

// One invocation walks a whole window.
constexpr int64_t kLargestWindow = 16384;

std::optional<Kernel> pool(const Node& node, const Operator& op) {
  using Kind = PoolGeometry::Kind;
  const auto& geometry = spec_of<PoolGeometry>(op);
  const int64_t taps = element_count({geometry.kernel.begin(), geometry.kernel.end()});
  const uint32_t kind = geometry.kind == Kind::Max    ? kPoolMax
                        : geometry.kind == Kind::Norm ? kPoolNorm
                        : geometry.counts_padding     ? kPoolAverageWithPadding
                                                      : kPoolAverage;
  const bool takes_bytes = kind == kPoolMax && (input_type(node) == UInt8 || input_type(node) == Int8);
  if ((!takes_floats(node) && !takes_bytes) || taps > kLargestWindow || (kind == kPoolNorm && node.opset < 2))
    return std::nullopt;
  return Kernel{[=](const Launch& launch) {
    using Axis = cpu::PoolAxis;
    const Tensor in = launch.input(0);
    const Tensor out = launch.stream.allocate(in.type(), launch.io.output_shape(0));
    const cpu::PoolAxes axes = geometry.axes(in.shape());
    Push push = Push{out.size()}.add_bits(bits_of(static_cast<float>(geometry.power)));
    for (const auto field :
         {&Axis::input, &Axis::output, &Axis::kernel, &Axis::stride, &Axis::dilation, &Axis::pad_begin, &Axis::pad_end})
      push.add(std::array{axes[0].*field, axes[1].*field, axes[2].*field});
    launch.stream.dispatch_each({"pool", {storage_of(in.type()), kind}}, {out, in}, push, out.size(), 8 * taps);
    launch.set_output(out);
  }};
}

// The CPU's filter writes a table for each axis, and the device applies them in turn.
class Resize {
 public:
  explicit Resize(ResizePolicy policy) : policy_(std::move(policy)) {}

  void operator()(const Launch& launch) const {
    Tensor result = launch.input(0);
    if (result.size() == 0)
      fail(ErrorCode::InvalidArgument, "cannot resize {} to {}", result.shape(), launch.io.output_shape(0));
    const ResizeFilter& filter = policy_.filter;
    const ResizedAxes all = policy_.axes(launch.io);
    std::vector<std::pair<int, ResizedAxis>> axes;
    for (int index = 0; index < all.size(); ++index) {
      if (all[index].changes()) axes.emplace_back(index, all[index]);
    }
    // Those that shrink go first, so that no step is larger than both ends.
    std::stable_partition(axes.begin(), axes.end(), [](const auto& axis) { return axis.second.out < axis.second.in; });
    for (const auto& [index, axis] : axes) {
      const Compute& compute = launch.io.compute();
      const auto table = filter.is_nearest() ? filter.nearest(axis, compute) : filter.weighted<float>(axis, compute);
      const Shape shape{table.taps.weights != nullptr ? table.taps.taps : 1, axis.out};
      result = resample(launch.stream, result, index, Tensor::view(Int32, shape, table.taps.sources),
                        table.taps.weights != nullptr ? Tensor::view(Float32, shape, table.taps.weights) : Tensor());
    }
    for (const auto& [index, axis] : axes) {
      if (!filter.crops()) break;
      Tensor positions = launch.io.temporary(Int32, {axis.out});
      for (int32_t i = 0; i < axis.out; ++i) positions.data<int32_t>()[i] = filter.extrapolates(axis, i) ? -1 : i;
      result = resample(launch.stream, result, index, positions, {}, bits_of(policy_.extrapolation));
    }
    if (axes.empty())
      launch.stream.precompile({"resample", {bit_width(result.type()) == 32 ? 0U + kWord : kUnsignedByte}});
    launch.set_output(result);
  }

 private:
  ResizePolicy policy_;
};

std::optional<Kernel> resize(const Node& node, const Operator& op) {
  const auto& policy = spec_of<ResizePolicy>(op);
  const bool only_copies = policy.filter.is_nearest() && !policy.filter.crops();
  if (node.opset < 9 || (!takes_floats(node) && !only_copies)) return std::nullopt;
  return Kernel{Resize(policy), {1, 2, 3}};
}

}  // namespace

void add_spatial_kernels(KernelTable& table) {
  table["MaxPool"] = table["AveragePool"] = table["LpPool"] = pool;
  table["Resize"] = table["Upsample"] = resize;
}

}  // namespace whimbrel::vulkan
