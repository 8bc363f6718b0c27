#include "cpu/conv/depthwise_strip.h"

#include "cpu/activation/activate.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Each input vector is loaded once and goes into every output that its run reaches.
template <int kTaps, int kStride, bool kWhole>
WHIMBREL_INLINE void convolve_channels(const DepthwiseStrip& s, const SplitActivation& split, int64_t channel) {
  const int64_t lanes = kWhole ? kLanes : s.channels - channel;
  const Vec bias = s.epilogue.bias != nullptr ? load_up_to(s.epilogue.bias + channel, lanes) : Vec{};
  Vec sums[kStripPixels];
  WHIMBREL_UNROLL
  for (int p = 0; p < kStripPixels; ++p) sums[p] = bias;
  for (const TapRun* run = s.runs; run != s.runs + s.run_count; ++run) {
    Vec weights[kTaps];
    WHIMBREL_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(run->weights + tap * s.weight_stride + channel);
    int64_t offset = run->input + channel;
    WHIMBREL_UNROLL
    for (int i = 0; i < (kStripPixels - 1) * kStride + kTaps; ++i, offset += s.in_step) {
      if (__builtin_expect((run->inside & (1U << i)) == 0, 0)) continue;
      const Vec value = load_up_to(s.in + offset, lanes);
      WHIMBREL_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        const int p = (i - tap) / kStride;
        if (i >= tap && (i - tap) % kStride == 0 && p < kStripPixels) accumulate(sums[p], value, weights[tap]);
      }
    }
  }
  int64_t offset = channel;
  WHIMBREL_UNROLL
  for (int p = 0; p < kStripPixels; ++p, offset += s.out_step) {
    if (p >= s.pixels) continue;
    if (s.epilogue.residual != nullptr) sums[p] += load_up_to(s.epilogue.residual + offset, lanes);
    store_up_to(s.out + offset, clamp(sums[p], splat(split.low), splat(split.high)), lanes);
  }
}

template <int kTaps, int kStride>
void convolve_strip(const DepthwiseStrip& strip) {
  const SplitActivation split = split_activation(strip.epilogue.activation);
  int64_t channel = 0;
  for (; channel + kLanes <= strip.channels; channel += kLanes)
    convolve_channels<kTaps, kStride, true>(strip, split, channel);
  if (channel < strip.channels) convolve_channels<kTaps, kStride, false>(strip, split, channel);
  if (split.deferred)
    activate_rows(strip.epilogue.activation, strip.out, strip.out, strip.pixels, strip.channels, strip.out_step);
}

}  // namespace

DepthwiseKernel depthwise_kernel(int64_t taps, int64_t stride) {
  if (taps == 1 && stride == 1) return convolve_strip<1, 1>;
  if (taps == 3 && stride <= 2) return stride == 1 ? convolve_strip<3, 1> : convolve_strip<3, 2>;
  if (taps == 5 && stride <= 2) return stride == 1 ? convolve_strip<5, 1> : convolve_strip<5, 2>;
  return taps == 7 && stride == 1 ? convolve_strip<7, 1> : nullptr;
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(depthwise_kernel, decltype(depthwise_kernel))

DepthwiseKernel depthwise_kernel(int64_t taps, int64_t stride) {
  return WHIMBREL_SIMD_PICK(depthwise_kernel)(taps, stride);
}

}  // namespace whimbrel::cpu
#endif
