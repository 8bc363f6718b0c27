#include <algorithm>

#include "cpu/move/transpose.h"
#include "cpu/plain/plain.h"
#include "model/graph/graph.h"
#include "ops/linear/conv_geometry.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/linear/packed_conv.h"
#include "ops/linear/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// Conv and ConvTranspose. The private forms add the inputs of FusedEpilogue, and may be channels-last.
class Conv final : public OperatorWithSpec<ConvolutionSpec> {
 public:
  Conv(Attributes& attributes, bool transposed, bool fused)
      : OperatorWithSpec({ConvGeometry(attributes, transposed), fused && attributes.get("channels_last", false)}),
        epilogue_(fused ? FusedEpilogue(attributes) : FusedEpilogue()),
        is_exact_(attributes.get(kKeepsExact, false) || attributes.get(kKeepsDenormals, false)) {
    spec_.activation = epilogue_.activation();
  }

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, FusedEpilogue::kBias));
    const Dims weights = io.shape(1);
    spec_.geometry.check_weights(weights);
    const Dim channels = spec_.geometry.output_channels(weights);
    if (io.has_input(FusedEpilogue::kBias))
      unify(shape_of_rank(io, FusedEpilogue::kBias, 1)[0], channels, "the numbers of biases and of filters");
    // The weights tell the rank, even where the input's is unknown.
    const Dims input = io.facts(0).shape.value_or(Dims(weights.size(), Dim::unknown()));
    io.set_shape(0, FusedEpilogue::output_shape(io, sums_shape(input, weights)));
  }

  void prepare(Preparation& load) override {
    Constant* weights = load.constant(1);
    if (weights == nullptr || weights->type() != ElementType::Float32 || weights->size() == 0) return;
    spec_.geometry.check_weights(to_dims(weights->shape()));
    cpu::ConvSpec spec = spec_.geometry.spec(weights->shape());
    spec.allow_winograd = !load.low_memory() && !is_exact_;
    expect_sizes(spec, load.facts(0), weights->shape());
    spec.allow_bfloat16 = load.precision() == Precision::BFloat16;
    quantized_ = quantize_conv(load, 1, spec, FusedEpilogue::kScale);
    if (!quantized_) packed_ = pack_conv(load, 1, spec, FusedEpilogue::kScale);
  }

  void run(Call& io) const override {
    const Shape& weights = io.input(1).shape();
    const Shape input = spec_.channels_last ? channels_first(io.input(0).shape()) : io.input(0).shape();
    const Shape output = to_shape(spec_.geometry.output_shape(to_dims(input), to_dims(weights)));
    const cpu::ConvShape sizes = spec_.geometry.sizes(input, weights, output);
    io.count_flops(spec_.geometry.flops(input, weights, output));
    if (io.input(0).type() == ElementType::Float64) {
      const double* bias = io.has_input(FusedEpilogue::kBias) ? io.input<double>(FusedEpilogue::kBias) : nullptr;
      io.mark_generic();
      return cpu::plain_conv(spec_.geometry.spec(weights), sizes, io.input<double>(0), io.input<double>(1), bias,
                             io.output<double>(0), io.compute());
    }
    if (io.input(0).type() != ElementType::Float32) unsupported_type(io.input(0).type());

    epilogue_.run(io, spec_.channels_last ? channels_last(output) : output,
                  [&](float* out, const cpu::Epilogue& epilogue) {
                    if (quantized_) return convolve(io, *quantized_, sizes, output, out, epilogue);
                    // Empty weights may have any number of groups, which only the output's limits bound.
                    convolve(io, packed_ ? *packed_ : pack_for_one_run(io), sizes, output, out, epilogue);
                  });
  }

 private:
  Dims sums_shape(const Dims& input, const Dims& weights) const {
    return spec_.channels_last ? channels_last(spec_.geometry.output_shape(channels_first(input), weights))
                               : spec_.geometry.output_shape(input, weights);
  }

  // Copies the output sizes that are known at load into `spec`, where they guide the choice of Winograd's method.
  void expect_sizes(cpu::ConvSpec& spec, const Facts& input, const Shape& weights) const {
    if (!input.shape) return;
    Dims output;
    try {
      output = spec_.geometry.output_shape(spec_.channels_last ? channels_first(*input.shape) : *input.shape,
                                           to_dims(weights));
    } catch (const Error&) {
      return;  // A run reports it.
    }
    const auto expected = [](Dim size) { return size.is_number() ? size.number() : 0; };
    spec.expected_batch = expected(output[0]);
    spec.expected_output.fill(1);
    std::transform(output.begin() + 2, output.end(), spec.expected_output.end() - (output.size() - 2), expected);
  }

  cpu::PackedConv pack_for_one_run(const Call& io) const {
    cpu::ConvSpec spec = spec_.geometry.spec(io.input(1).shape());
    spec.allow_winograd = false;
    return {spec, io.input(1).raw_data(), optional_floats(io, FusedEpilogue::kScale).data(), io.compute()};
  }

  template <class Kernel>
  void convolve(Call& io, const Kernel& conv, const cpu::ConvShape& sizes, const Shape& output, float* out,
                cpu::Epilogue epilogue) const {
    if (spec_.channels_last) return conv.run(sizes, io.input<float>(0), out, epilogue, io.compute());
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

  FusedEpilogue epilogue_;
  bool is_exact_;
  std::shared_ptr<const cpu::PackedConv> packed_;
  std::shared_ptr<const cpu::QuantizedConv> quantized_;
};

}  // namespace

void add_conv_ops(Registry& ops) {
  for (const bool transposed : {false, true}) {
    const std::string name = transposed ? "ConvTranspose" : "Conv";
    ops.add<Conv>(name, since(1), transposed, false).inputs(2, 3);
    ops.add<Conv>("whimbrel." + name, since(1), transposed, true).inputs(2, 5).in_place(FusedEpilogue::kResidual);
  }
}

}  // namespace whimbrel
