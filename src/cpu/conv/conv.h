// FP32 convolution on dense channels-last tensors, [batch, depth, height, width, channels].
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/threads/compute.h"
#include "cpu/activation/epilogue.h"

namespace whimbrel::cpu {

// One number for each of depth, height and width. With fewer axes use the last ones, and leave the defaults in front:
// a 1-D kernel of 7 taps is {1, 1, 7}.
using Spatial = std::array<int64_t, 3>;

// What is known of a convolution when its weights are packed.
struct ConvSpec {
  int64_t in_channels = 0;  // Of all groups together, like `out_channels`.
  int64_t out_channels = 0;
  int64_t groups = 1;
  Spatial kernel = {1, 1, 1};
  Spatial strides = {1, 1, 1};
  Spatial dilations = {1, 1, 1};
  bool transposed = false;

  // Winograd's method does less arithmetic on weights that take up to four times the memory. It is chosen by the
  // expected size of the output, where a 0 means unknown; any size still runs.
  bool allow_winograd = true;
  int64_t expected_batch = 0;
  Spatial expected_output = {0, 0, 0};

  // Both factors may be rounded, where that is faster. It needs the features of bfloat16_product_kernel().
  bool allow_bfloat16 = false;
};

// What may change from run to run. The padding at the far end of an axis follows from the sizes.
struct ConvShape {
  int64_t batch = 0;
  Spatial input = {1, 1, 1};
  Spatial output = {1, 1, 1};
  Spatial pads = {0, 0, 0};  // At the start of each axis, as ONNX means them; they may be negative.
};

class ConvMethod;

// A convolution with its weights packed. It is immutable, so any number of threads may run it.
class PackedConv {
 public:
  // `weights` need not be aligned, and are laid out as in ONNX: [out_channels, in_channels / groups, kernel...], or
  // [in_channels, out_channels / groups, kernel...] when transposed. `scales` multiply each output channel.
  PackedConv(const ConvSpec& spec, const void* weights, const float* scales = nullptr,
             const Compute& compute = Compute::single());

  // The residual has the output's shape. `out` must not overlap `in`. Results are the same bit for bit at every thread
  // count.
  void run(const ConvShape& shape, const float* in, float* out, const Epilogue& epilogue, Compute& compute) const;

  const ConvSpec& spec() const { return spec_; }
  int64_t bytes() const;
  bool rounds_to_bfloat16() const;
  const char* method() const;  // For profiles: "pointwise", "direct", "depthwise", "winograd", ...

 private:
  ConvSpec spec_;
  std::shared_ptr<const ConvMethod> method_;
};

}  // namespace whimbrel::cpu
