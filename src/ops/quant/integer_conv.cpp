#include "cpu/move/transpose.h"
#include "model/graph/builder.h"
#include "ops/linear/conv_geometry.h"
#include "ops/quant/integer_node.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

class IntegerConv final : public IntegerNode {
 public:
  explicit IntegerConv(Attributes& attributes) : IntegerNode(attributes) {
    spec_.geometry = ConvGeometry(attributes, false);
    spec_.channels_last = attributes.get("channels_last", false);
  }

  void infer(Inference& io) const override {
    check_types(io);
    expect_single(io, kXScale, "the input's scale");
    expect_single(io, kXZero, "the input's zero point");
    const Dims weights = io.shape(kW);
    spec_.geometry.check_weights(weights);
    const Dims filters{weights[0]};
    expect_single_or(io, kScale, filters, filters, "the weights' scale");
    expect_single_or(io, kWZero, filters, filters, "the weights' zero point");
    if (io.has_input(kIntegerBias) && differ(product(io.shape(kIntegerBias)), weights[0]))
      fail(ErrorCode::InvalidModel, "the bias has shape {}, but there are {} filters", io.shape(kIntegerBias),
           weights[0]);
    const Dims input = io.facts(kX).shape.value_or(Dims(weights.size(), Dim::unknown()));
    const Dims sums = spec_.geometry.output_shape(spec_.channels_last ? channels_first(input) : input, weights);
    io.set_shape(0, FusedEpilogue::output_shape(io, spec_.channels_last ? channels_last(sums) : sums));
  }

  void prepare(Preparation& load) override {
    const Constant* weights = load.constant(kW);
    if (weights == nullptr || !is_byte(weights->type()) || weights->size() == 0) return;
    const Shape& shape = weights->shape();
    spec_.geometry.check_weights(to_dims(shape));
    pack_once(load, spec_.geometry.spec(shape), shape[1] * taps(shape), taps(shape));
  }

  void run(Call& io) const override {
    const Tensor& w = io.input(kW);
    const Shape input = spec_.channels_last ? channels_first(io.input(kX).shape()) : io.input(kX).shape();
    const Shape output = to_shape(spec_.geometry.output_shape(to_dims(input), to_dims(w.shape())));
    const cpu::ConvShape sizes = spec_.geometry.sizes(input, w.shape(), output);
    io.count_flops(spec_.geometry.flops(input, w.shape(), output));
    std::optional<cpu::IntegerWeights> unshared;
    if (!packed_) {
      unshared.emplace(spec_.geometry.spec(w.shape()),
                       cpu::IntegerSource{w.raw_data(), w.type() == ElementType::Int8, w.shape()[1] * taps(w.shape()),
                                          taps(w.shape())});
    }
    const cpu::IntegerWeights& weights = packed_ ? *packed_ : *unshared;
    run_product(io, spec_.channels_last ? channels_last(output) : output, [&](const cpu::IntegerProduct& product) {
      if (spec_.channels_last) return cpu::integer_conv(weights, sizes, product, io.compute());
      const auto turn = [&](const void* source, void* target, ElementType type, const Shape& shape) {
        cpu::transpose(source, target, shape, {0, 2, 1}, element_size(type), io.compute());
      };
      Tensor in = io.temporary(product.x_type, input);
      Tensor sums = io.temporary(product.out_type, output);
      cpu::IntegerProduct turned = product;
      turned.x = in.raw_data();
      turned.out = sums.raw_data();
      turn(product.x, in.raw_data(), in.type(), as_planes(input));
      if (product.epilogue.residual != nullptr) {
        turn(product.epilogue.residual, turned.out, sums.type(), as_planes(output));
        turned.epilogue.residual = sums.data<float>();
      }
      cpu::integer_conv(weights, sizes, turned, io.compute());
      turn(turned.out, product.out, sums.type(), channels_last(as_planes(output)));
    });
  }

 private:
  static int64_t taps(const Shape& weights) { return as_planes(weights)[2]; }
};

std::vector<Edge*> expand(Attributes& attributes, const IntegerInputs& inputs, Builder& graph) {
  // Parsing the attributes here rejects a model that sets one which only the engine's own operator has.
  const ConvGeometry geometry(attributes, false);
  attributes.expect_all_read();
  return {graph.add(kIntegerConv, inputs.list(), attributes.whole_node().attributes)};
}

std::vector<Edge*> conv_integer(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  return expand(attributes, {.x = in[0], .w = in[1], .x_zero = in[2], .w_zero = in[3]}, graph);
}

std::vector<Edge*> qlinear_conv(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  return expand(attributes,
                {.x = in[0],
                 .w = in[3],
                 .scale = in[4],
                 .x_scale = in[1],
                 .x_zero = in[2],
                 .w_zero = in[5],
                 .integer_bias = in[8],
                 .y_scale = in[6],
                 .y_zero = in[7]},
                graph);
}

}  // namespace

void add_integer_conv_ops(Registry& ops) {
  ops.add<IntegerConv>(kIntegerConv, since(1)).inputs(2, IntegerNode::kInputs).in_place(IntegerNode::kResidual);
  ops.expand("ConvInteger", since(10), conv_integer).inputs(2, 4);
  ops.expand("QLinearConv", since(10), qlinear_conv).inputs(8, 9);
}

}  // namespace whimbrel
