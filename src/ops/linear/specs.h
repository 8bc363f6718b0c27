// What the products and convolutions have parsed from their attributes, in their float and integer forms.
#pragma once

#include "cpu/activation/activation.h"
#include "ops/linear/conv_geometry.h"

namespace whimbrel {

// activation(alpha * a * b), where either factor may have its last two axes swapped.
struct MatMulSpec {
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  // Gemm's factor for its third input.
  float beta = 1;
  cpu::Activation activation = {};
};

struct ConvolutionSpec {
  ConvGeometry geometry;
  bool channels_last = false;
  cpu::Activation activation = {};
};

}  // namespace whimbrel
