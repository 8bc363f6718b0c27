#include <cmath>
#include <numbers>

#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {
namespace {

// The work for each bin grows with the frame's length, which the CPU's does not.
constexpr int64_t kMostBins = 4097;

// As fourier.comp reads it.
Tensor unit_circle(const Call& io, int64_t length) {
  Tensor circle = io.temporary(ElementType::Float32, {length, 4});
  auto* next = circle.data<float>();
  for (int64_t n = 0; n < length; ++n) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(n) / static_cast<double>(length);
    for (const double close : {std::cos(angle), std::sin(angle)}) {
      const double value = 4 * n % length == 0 ? std::round(close) : close;
      const float high = *next++ = static_cast<float>(value);
      *next++ = static_cast<float>(value - high);
    }
  }
  return circle;
}

std::optional<Kernel> short_time_transform(const Node& node, const Operator& /*op*/) {
  enum Input { kSignal, kStep, kWindow, kLength };
  const std::optional<Dims>& known = node.output()->facts.shape;
  if (!known || !(*known)[2].is_number() || (*known)[2].number() > kMostBins) return std::nullopt;
  const auto run = [](const Launch& launch) {
    const Call& io = launch.io;
    const Shape& signal = launch.shape(kSignal);
    const Tensor window = launch.input(kWindow);
    const int64_t length = is_present(window)      ? window.size()
                           : io.has_input(kLength) ? io.input_ints(kLength)[0]
                                                   : signal[1];
    const Tensor out = launch.stream.allocate(ElementType::Float32, io.output_shape(0));
    launch.stream.dispatch_each(
        {"fourier"}, {out, launch.input(kSignal), window, launch.stream.upload(unit_circle(io, length))},
        {out.size() / 2, out.shape()[1], out.shape()[2], length, signal[1],
         std::min(io.input_ints(kStep)[0], signal[1]), signal.size() == 3 ? signal[2] : 1, is_present(window)},
        out.size() / 2, 64 * length);
    launch.set_output(out);
  };
  return for_floats(node, {run, {kStep, kLength}});
}

}  // namespace

void add_signal_kernels(KernelTable& table) { table["STFT"] = short_time_transform; }

}  // namespace whimbrel::vulkan
