// A depthwise convolution with the pointwise ones around it, as in MobileNet's blocks.
#pragma once

#include <span>

#include "cpu/conv/conv.h"

namespace whimbrel::cpu {

struct ConvStage {
  const PackedConv* conv = nullptr;
  Epilogue epilogue = {};  // Only the last stage may have a residual.
};

// Runs two or three stages, of which the one at `depthwise` has `shape` and the others keep each pixel where it is.
// Large images go through all stages a band of lines at a time, so what lies between the stages stays in L2. The
// results are those of the separate convolutions, bit for bit.
void run_separable(std::span<const ConvStage> stages, int depthwise, const ConvShape& shape, const float* in,
                   float* out, Compute& compute);

}  // namespace whimbrel::cpu
