// Convolutions with one input channel a group: the vectors run over the channels.
#include <algorithm>

#include "base/threads/denormals.h"
#include "cpu/conv/depthwise_strip.h"
#include "cpu/conv/method.h"
#include "cpu/conv/phase.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"

namespace whimbrel::cpu {
namespace {

// Bit i is set where pixel x + i * step lies inside a line.
uint32_t inside_bits(int64_t x, int64_t step, int64_t count, int64_t width) {
  if (x >= 0 && x + (count - 1) * step < width) return (1U << count) - 1;
  uint32_t bits = 0;
  for (int64_t i = 0; i < count; ++i, x += step) bits |= static_cast<uint32_t>(x >= 0 && x < width) << i;
  return bits;
}

// How the taps along the width go to a kernel: all in one run where there is a kernel for that, or else one by one.
struct RunShape {
  DepthwiseKernel kernel;
  int64_t per_line;
  int64_t pixels;
  int64_t pixel_step;
};

RunShape run_shape(const AxisWalk& walk) {
  const DepthwiseKernel sliding = walk.dilation == 1 ? depthwise_kernel(walk.taps, walk.input_step) : nullptr;
  if (sliding != nullptr) return {sliding, 1, (kStripPixels - 1) * walk.input_step + walk.taps, 1};
  return {depthwise_kernel(1, 1), walk.taps, kStripPixels, walk.input_step};
}

class Depthwise final : public ConvMethod {
 public:
  Depthwise(const ConvSpec& spec, const Filters& filters)
      : spec_(spec),
        channels_(spec.out_channels),
        weight_stride_(round_up(channels_, vector_lanes())),
        weights_(volume(spec.kernel) * weight_stride_ * sizeof(float)) {
    const int64_t taps = volume(spec.kernel);
    for (int64_t tap = 0; tap < taps; ++tap) {
      float* row = weights_.data<float>() + tap * weight_stride_;
      for (int64_t c = 0; c < weight_stride_; ++c) row[c] = c < channels_ ? filters.scaled(c * taps + tap, c) : 0;
    }
  }

  void run(const ConvCall& call, Compute& compute) const override {
    ConvCall plain = call;
    Scratch<float> repeated;
    if (channels_ != spec_.in_channels) {
      repeated = repeat_channels(call, compute);
      plain.in = repeated.data();
    }
    for_each_phase(spec_, call.shape, [&](const Phase& phase) { run_phase(plain, phase, compute); });
  }

  int64_t bytes() const override { return static_cast<int64_t>(weights_.size()); }
  const char* name() const override { return "depthwise"; }

 private:
  // With several outputs for each input channel, gives each output a copy of its input.
  Scratch<float> repeat_channels(const ConvCall& call, Compute& compute) const {
    const int64_t copies = channels_ / spec_.in_channels;
    const int64_t count = call.shape.batch * volume(call.shape.input) * spec_.in_channels;
    auto repeated = compute.scratch<float>(count * copies);
    compute.parallel_ranges(count, 4096, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) std::fill_n(repeated.data() + i * copies, copies, call.in[i]);
    });
    return repeated;
  }

  void run_phase(const ConvCall& call, const Phase& phase, Compute& compute) const {
    const AxisWalk& walk = phase.along_width();
    const RunShape shape = run_shape(walk);
    const int64_t strips = divide_up(walk.outputs, kStripPixels);
    const int64_t most_runs = round_up(phase.tap_lines() * shape.per_line, 8);
    const auto runs = compute.scratch<TapRun>(most_runs * compute.threads());
    const int64_t work = kStripPixels * weight_stride_ * (phase.tap_lines() * walk.taps + 8);
    compute.parallel_ranges(
        phase.lines() * strips, divide_up(kLeastTaskWork, work), [&](int64_t begin, int64_t end, int worker) {
          const FlushDenormals flush;
          while (begin < end) {
            const int64_t first = begin % strips;
            const int64_t count = std::min(strips - first, end - begin);
            run_line(call, phase, shape, phase.line(begin / strips), first * kStripPixels,
                     std::min(walk.outputs, (first + count) * kStripPixels), runs.data() + worker * most_runs);
            begin += count;
          }
        });
  }

  void run_line(const ConvCall& call, const Phase& phase, const RunShape& shape, const OutputLine& line, int64_t begin,
                int64_t end, TapRun* runs) const {
    const AxisWalk& walk = phase.along_width();
    int64_t count = 0;
    for (int64_t jz = 0; jz < phase.axis(0).taps; ++jz) {
      for (int64_t jy = 0; jy < phase.axis(1).taps; ++jy) {
        const int64_t pixel = phase.input_line(line, jz, jy);
        const int64_t tap_line = (phase.axis(0).tap(jz) * spec_.kernel[1] + phase.axis(1).tap(jy)) * spec_.kernel[2];
        for (int64_t jx = 0; jx < shape.per_line && pixel >= 0; ++jx) {
          runs[count++] = {(pixel + walk.input(begin, jx)) * channels_,
                           weights_.data<float>() + (tap_line + walk.tap(jx)) * weight_stride_, 0};
        }
      }
    }
    DepthwiseStrip strip{call.in, shape.pixel_step * channels_, runs,         count, channels_, weight_stride_, 0,
                         nullptr, walk.output_step * channels_, call.epilogue};
    for (int64_t x = begin; x < end; x += kStripPixels) {
      for (int64_t jx = 0; jx < shape.per_line; ++jx) {
        const uint32_t inside = inside_bits(walk.input(x, jx), shape.pixel_step, shape.pixels, call.shape.input[2]);
        for (int64_t i = jx; i < count; i += shape.per_line) runs[i].inside = inside;
      }
      const int64_t offset = (line.first_pixel + x * walk.output_step) * channels_;
      strip.pixels = std::min(kStripPixels, end - x);
      strip.out = call.out + offset;
      if (call.epilogue.residual != nullptr) strip.epilogue.residual = call.epilogue.residual + offset;
      shape.kernel(strip);
      for (int64_t i = 0; i < count; ++i) runs[i].input += kStripPixels * walk.input_step * channels_;
    }
  }

  ConvSpec spec_;
  int64_t channels_;
  int64_t weight_stride_;
  Buffer weights_;
};

}  // namespace

std::unique_ptr<ConvMethod> make_depthwise(const ConvSpec& spec, const Filters& filters) {
  // A group with a vector's worth of outputs fills the product's tile by itself.
  if (spec.groups != spec.in_channels || spec.groups == 1 || spec.out_channels / spec.groups >= vector_lanes())
    return nullptr;
  return std::make_unique<Depthwise>(spec, filters);
}

}  // namespace whimbrel::cpu
