#pragma once

#include <cstdint>

#include "cpu/activation/epilogue.h"

namespace whimbrel::cpu {

inline constexpr int64_t kStripPixels = 8;

// Neighbouring taps along the width, and the input pixels that a strip needs for them.
struct TapRun {
  int64_t input;         // The offset of the first pixel, which may lie in the padding.
  const float* weights;  // [taps, weight_stride]
  uint32_t inside;       // Bit i is set if pixel i is not padding.
};

// Up to kStripPixels outputs of one line of a depthwise convolution, in all channels.
struct DepthwiseStrip {
  const float* in;
  int64_t in_step;  // Floats between the input pixels of a run.
  const TapRun* runs;
  int64_t run_count;
  int64_t channels;
  int64_t weight_stride;
  int64_t pixels;
  float* out;
  int64_t out_step;
  Epilogue epilogue;  // The residual steps like the output.
};

using DepthwiseKernel = void (*)(const DepthwiseStrip&);

// The kernel for runs of `taps` taps, in which output p reads the pixels from p * stride on; null if there is none.
// There is always one for (1, 1).
DepthwiseKernel depthwise_kernel(int64_t taps, int64_t stride);

}  // namespace whimbrel::cpu
