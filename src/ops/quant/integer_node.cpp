#include "ops/quant/integer_node.h"

#include "model/graph/graph.h"
#include "ops/quant/parameters.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {

using enum ElementType;

static_assert(IntegerNode::kBias == FusedEpilogue::kBias && IntegerNode::kScale == FusedEpilogue::kScale &&
              IntegerNode::kResidual == FusedEpilogue::kResidual);

IntegerInputs IntegerInputs::of(const Node& node) {
  const auto at = [&](size_t index) { return node.input(index); };
  return {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10)};
}

IntegerNode::IntegerNode(Attributes& attributes)
    : epilogue_(attributes), quantizes_(attributes.get("quantizes", false)) {
  spec_.activation = epilogue_.activation();
}

void IntegerNode::check_types(Inference& io) const {
  io.set_type(0, io.has_input(kYZero) ? io.type(kYZero) : io.has_input(kScale) ? Float32 : Int32);
  const auto expect_bytes = [&](int index, std::string_view what) {
    if (!io.has_input(index) || is_byte(io.type(index))) return;
    fail(ErrorCode::InvalidModel, "{} has type {}, but must be int8 or uint8", what, io.type(index));
  };
  if (!quantizes_) expect_bytes(kX, "the input");
  expect_bytes(kW, "the tensor of weights");
  expect_bytes(kYZero, "the output's zero point");
  expect_type(io, kXZero, quantizes_ ? UInt8 : io.type(kX), "the input's zero point");
  expect_type(io, kWZero, io.type(kW), "the weights' zero point");
  expect_floats(io, kXScale, "the input's scale");
  expect_floats(io, kScale, "the weights' scale");
  expect_floats(io, kYScale, "the output's scale");
  expect_floats(io, kBias, "the bias");
  expect_type(io, kIntegerBias, Int32, "the bias");
  expect_single(io, kYScale, "the output's scale");
  expect_single(io, kYZero, "the output's zero point");
}

void IntegerNode::pack_once(Preparation& load, const cpu::ConvSpec& spec, int64_t column_stride,
                            int64_t channel_stride) {
  Constant& weights = *load.constant(kW);
  const std::string key = packing_key("integer", {spec.groups, spec.dilations[2], column_stride, channel_stride}, {});
  packed_ = weights.derived<cpu::IntegerWeights>(key, [&] {
    return cpu::IntegerWeights(spec, {weights.unaligned_data(), weights.type() == Int8, column_stride, channel_stride},
                               cpu::best_dot(), load.compute());
  });
  load.release(kW);
}

void IntegerNode::run_product(Call& io, const Shape& sums,
                              FunctionRef<void(const cpu::IntegerProduct&)> multiply) const {
  const auto integers = [&](int index, Tensor& holder) {
    if (!io.has_input(index)) return std::span<const int32_t>();
    holder = as_type(io, io.input(index), Int32);
    return std::as_const(holder).values<int32_t>();
  };
  Tensor holders[3];
  cpu::IntegerProduct product{.x = io.input(kX).raw_data(),
                              .x_type = io.input(kX).type(),
                              .x_scale = optional_floats(io, kXScale),
                              .x_zero = integers(kXZero, holders[0]),
                              .w_zero = integers(kWZero, holders[1]),
                              .integer_bias = integers(kIntegerBias, holders[2]),
                              .scale = optional_floats(io, kScale),
                              .out_type = io.output_type(0)};
  if (product.out_type == Float32) {
    return epilogue_.run(io, sums, [&](float* out, const cpu::Epilogue& epilogue) {
      product.out = out;
      product.epilogue = epilogue;
      multiply(product);
    });
  }
  if (io.has_input(kYZero)) {  // Then there is no residual.
    product.out_scale = scalar_of<float>(io.input(kYScale), "the output's scale");
    product.out_zero = scalar_of<int32_t>(io.input(kYZero), "the output's zero point");
    product.epilogue = {.bias = optional_floats(io, kBias).data(), .activation = epilogue_.activation()};
  }
  product.out = io.output(0).raw_data();
  multiply(product);
}

}  // namespace whimbrel
