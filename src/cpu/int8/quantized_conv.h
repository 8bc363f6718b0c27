// Convolutions of floats that run in 8 bits, with no calibration: weights have a scale for each filter, and each image
// gets its own range as it comes.
#pragma once

#include <optional>
#include <vector>

#include "cpu/int8/integer_product.h"

namespace whimbrel::cpu {

// It is immutable, so any number of threads may run it.
class QuantizedConv {
 public:
  // The arguments are those of PackedConv, which is not transposed. None for weights that WeightSurvey would refuse.
  static std::optional<QuantizedConv> make(const ConvSpec& spec, const void* weights, const float* scales,
                                           const Compute& compute);

  // As PackedConv's. An image with an infinity or a NaN gives NaN throughout.
  void run(const ConvShape& shape, const float* in, float* out, const Epilogue& epilogue, Compute& compute) const;

 private:
  QuantizedConv(IntegerWeights codes, std::vector<float> scales)
      : codes_(std::move(codes)), scales_(std::move(scales)) {}

  void run_image(const ConvShape& shape, const float* in, float* out, const Epilogue& epilogue,
                 const Compute& compute) const;

  IntegerWeights codes_;
  std::vector<float> scales_;
};

}  // namespace whimbrel::cpu
