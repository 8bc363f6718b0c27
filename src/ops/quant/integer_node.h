#pragma once

#include <memory>
#include <vector>

#include "cpu/int8/integer_product.h"
#include "ops/linear/conv_geometry.h"
#include "ops/linear/fused_epilogue.h"

namespace whimbrel {

struct Edge;

// Every form of a quantized product becomes one of these two operators.
constexpr const char* kIntegerMatMul = "whimbrel.IntegerMatMul";
constexpr const char* kIntegerConv = "whimbrel.IntegerConv";

// Their inputs, which mean what the members of cpu::IntegerProduct do. The output is int32 without `scale`, codes of
// the zero point's type with `y_zero`, and otherwise float32. `x` is float32 if the attribute "quantizes" says so.
struct IntegerInputs {
  Edge* x = nullptr;
  Edge* w = nullptr;
  Edge* bias = nullptr;
  Edge* scale = nullptr;
  Edge* residual = nullptr;
  Edge* x_scale = nullptr;
  Edge* x_zero = nullptr;
  Edge* w_zero = nullptr;
  Edge* integer_bias = nullptr;
  Edge* y_scale = nullptr;
  Edge* y_zero = nullptr;

  static IntegerInputs of(const Node& node);
  std::vector<Edge*> list() const {
    return {x, w, bias, scale, residual, x_scale, x_zero, w_zero, integer_bias, y_scale, y_zero};
  }
};

// What they have parsed. A product uses `transpose_b` alone of the first three.
struct IntegerSpec {
  ConvGeometry geometry = {};
  bool channels_last = false;
  bool transpose_b = false;
  cpu::Activation activation = {};
};

// What the two operators share.
class IntegerNode : public OperatorWithSpec<IntegerSpec> {
 public:
  enum Input { kX, kW, kBias, kScale, kResidual, kXScale, kXZero, kWZero, kIntegerBias, kYScale, kYZero, kInputs };

 protected:
  explicit IntegerNode(Attributes& attributes);

  // Sets the output's type, and checks all that needs no knowledge of the product's geometry.
  void check_types(Inference& io) const;

  // Packs constant weights.
  void pack_once(Preparation& load, const cpu::ConvSpec& spec, int64_t column_stride, int64_t channel_stride);

  // `multiply` computes a product that is filled in from the node's inputs, and whose result has the shape `sums`.
  void run_product(Call& io, const Shape& sums, FunctionRef<void(const cpu::IntegerProduct&)> multiply) const;

  std::shared_ptr<const cpu::IntegerWeights> packed_;

 private:
  FusedEpilogue epilogue_;
  bool quantizes_;
};

}  // namespace whimbrel
