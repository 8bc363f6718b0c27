#include <algorithm>

#include "cpu/plain/plain.h"
#include "cpu/vector/transpose.h"
#include "model/graph.h"
#include "ops/linear/conv_geometry.h"
#include "ops/linear/packed_conv.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// Conv and ConvTranspose. The private forms add the inputs of FusedTail, and may be channels-last.
class Conv final : public Operator {
 public:
  Conv(Attributes& attributes, bool transposed, bool fused)
      : geometry_(attributes, transposed),
        tail_(fused ? FusedTail(attributes) : FusedTail()),
        channels_last_(fused && attributes.get("channels_last", false)),
        is_exact_(attributes.get(kKeepsExact, false) || attributes.get(kKeepsDenormals, false)) {}

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, FusedTail::kBias));
    const Dims weights = io.shape(1);
    geometry_.check_weights(weights);
    const Dim channels = geometry_.output_channels(weights);
    if (io.has_input(FusedTail::kBias))
      unify(shape_of_rank(io, FusedTail::kBias, 1)[0], channels, "the numbers of biases and of filters");
    // The weights tell the rank, even where the input's is unknown.
    const Dims input = io.facts(0).shape.value_or(Dims(weights.size(), Dim::unknown()));
    io.set_shape(0, FusedTail::output_shape(io, sums_shape(input, weights)));
  }

  void prepare(Preparation& load) override {
    Constant* weights = load.constant(1);
    if (weights == nullptr || weights->type() != ElementType::Float32 || weights->size() == 0) return;
    geometry_.check_weights(to_dims(weights->shape()));
    cpu::ConvSpec spec = geometry_.spec(weights->shape());
    spec.allow_winograd = !load.low_memory() && !is_exact_;
    expect_sizes(spec, load.facts(0), weights->shape());
    packed_ = pack_conv(load, 1, spec, FusedTail::kScale);
  }

  void run(Call& io) const override {
    const Shape& weights = io.input(1).shape();
    const Shape input = channels_last_ ? channels_first(io.input(0).shape()) : io.input(0).shape();
    const Shape output = to_shape(geometry_.output_shape(to_dims(input), to_dims(weights)));
    const cpu::ConvShape sizes = geometry_.sizes(input, weights, output);
    io.count_flops(geometry_.flops(input, weights, output));
    if (io.input(0).type() == ElementType::Float64) {
      const double* bias = io.has_input(FusedTail::kBias) ? io.input<double>(FusedTail::kBias) : nullptr;
      return cpu::plain_conv(geometry_.spec(weights), sizes, io.input<double>(0), io.input<double>(1), bias,
                             io.output<double>(0), io.compute());
    }
    if (io.input(0).type() != ElementType::Float32) unsupported_type(io.input(0).type());

    tail_.run(io, channels_last_ ? channels_last(output) : output, [&](float* out, const cpu::Epilogue& epilogue) {
      // Empty weights may have any number of groups, which only the output's limits bound.
      const cpu::PackedConv conv = packed_ ? *packed_ : pack_for_one_run(io);
      if (channels_last_) return conv.run(sizes, io.input<float>(0), out, epilogue, io.compute());
      run_channels_first(io, conv, sizes, output, out, epilogue);
    });
  }

 private:
  Dims sums_shape(const Dims& input, const Dims& weights) const {
    return channels_last_ ? channels_last(geometry_.output_shape(channels_first(input), weights))
                          : geometry_.output_shape(input, weights);
  }

  // Tells the choice of method what the graph fixes of the output's size.
  void expect_sizes(cpu::ConvSpec& spec, const Facts& input, const Shape& weights) const {
    if (!input.shape) return;
    Dims output;
    try {
      output = geometry_.output_shape(channels_last_ ? channels_first(*input.shape) : *input.shape, to_dims(weights));
    } catch (const Error&) {
      return;  // A run reports it.
    }
    const auto expected = [](Dim size) { return size.is_number() ? size.number() : 0; };
    spec.expected_batch = expected(output[0]);
    spec.expected_output.fill(1);
    std::transform(output.begin() + 2, output.end(), spec.expected_output.end() - (output.size() - 2), expected);
  }

  cpu::PackedConv pack_for_one_run(const Call& io) const {
    cpu::ConvSpec spec = geometry_.spec(io.input(1).shape());
    spec.allow_winograd = false;
    return {spec, io.input(1).raw_data(), optional_floats(io, FusedTail::kScale).data()};
  }

  static void run_channels_first(Call& io, const cpu::PackedConv& conv, const cpu::ConvShape& sizes,
                                 const Shape& output, float* out, cpu::Epilogue epilogue) {
    const auto turn = [&](const float* source, float* target, const Shape& shape) {
      cpu::transpose(source, target, shape, {0, 2, 1}, sizeof(float), io.compute());
    };
    const Scratch<float> in = io.compute().scratch<float>(io.input(0).size());
    const Scratch<float> sums = io.compute().scratch<float>(element_count(output));
    turn(io.input<float>(0), in.data(), as_planes(io.input(0).shape()));
    if (epilogue.residual != nullptr)
      turn(std::exchange(epilogue.residual, sums.data()), sums.data(), as_planes(output));
    conv.run(sizes, in.data(), sums.data(), epilogue, io.compute());
    turn(sums.data(), out, channels_last(as_planes(output)));
  }

  ConvGeometry geometry_;
  FusedTail tail_;
  bool channels_last_;
  bool is_exact_;
  std::shared_ptr<const cpu::PackedConv> packed_;
};

}  // namespace

void add_conv_ops(Registry& ops) {
  for (const bool transposed : {false, true}) {
    const std::string name = transposed ? "ConvTranspose" : "Conv";
    ops.add<Conv>(name, since(1), transposed, false).inputs(2, 3);
    ops.add<Conv>("whimbrel." + name, since(1), transposed, true).inputs(2, 5).in_place(FusedTail::kResidual);
  }
}

}  // namespace whimbrel
