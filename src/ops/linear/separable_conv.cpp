#include "cpu/conv/separable.h"
#include "ops/linear/conv_geometry.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/linear/packed_conv.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

constexpr int kMostStages = 3;

// What fuse_separable makes of a channels-last depthwise convolution and the pointwise ones around it. It has the
// depthwise one's geometry, and the inputs and activation of the last. The weights, bias and scale of each earlier
// stage follow, and its activation has its number as a suffix.
class SeparableConv final : public Operator {
 public:
  explicit SeparableConv(Attributes& attributes)
      : geometry_(attributes, false),
        epilogue_(attributes),
        stages_(static_cast<int>(attributes.require<int64_t>("stages"))),
        depthwise_(static_cast<int>(attributes.require<int64_t>("depthwise"))) {
    for (int i = 0; i + 1 < stages_; ++i) activations_.at(i) = read_activation(attributes, std::to_string(i));
  }

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    io.set_shape(0, FusedEpilogue::output_shape(
                        io, channels_last(shape_after(stages_, io.shape(0), [&](int i) { return io.shape(i); }))));
  }

  void prepare(Preparation& load) override {
    for (int i = 0; i < stages_; ++i) {
      cpu::ConvSpec stage = spec(i, load.constant(weights(i))->shape());
      stage.allow_bfloat16 = load.precision() == Precision::BFloat16;
      packed_[i] = pack_conv(load, weights(i), stage, weights(i) + 2);
    }
  }

  void run(Call& io) const override {
    const auto sizes_after = [&](int stages) {
      return to_shape(
          shape_after(stages, to_dims(io.input(0).shape()), [&](int i) { return to_dims(io.input(i).shape()); }));
    };
    const Shape input = sizes_after(depthwise_);
    const Shape output = sizes_after(stages_);
    std::array packed = packed_;
    std::array<cpu::ConvStage, kMostStages> stages;
    for (int i = 0; i < stages_; ++i) {
      const Tensor& filters = io.input(weights(i));
      if (packed[i] == nullptr) {
        packed[i] = std::make_shared<cpu::PackedConv>(spec(i, filters.shape()), filters.raw_data(),
                                                      optional_floats(io, weights(i) + 2).data());
      }
      stages[i] = {packed[i].get(),
                   {.bias = optional_floats(io, weights(i) + 1).data(), .activation = activations_[i]}};
      io.count_flops(geometry_.flops({}, filters.shape(), i < depthwise_ ? input : output));
    }
    const cpu::ConvShape sizes = geometry_.sizes(input, io.input(weights(depthwise_)).shape(), output);
    epilogue_.run(io, channels_last(output), [&](float* out, const cpu::Epilogue& epilogue) {
      stages[stages_ - 1].epilogue = epilogue;
      cpu::run_separable(std::span(stages).first(stages_), depthwise_, sizes, io.input<float>(0), out, io.compute());
    });
  }

 private:
  // The input that holds a stage's weights. Its bias and scale follow.
  int weights(int stage) const { return stage + 1 == stages_ ? 1 : FusedEpilogue::kResidual + 1 + 3 * stage; }

  cpu::ConvSpec spec(int stage, const Shape& filters) const {
    return stage == depthwise_ ? geometry_.spec(filters)
                               : cpu::ConvSpec{.in_channels = filters[1], .out_channels = filters[0]};
  }

  // Channels first.
  Dims shape_after(int stages, const Dims& input, FunctionRef<Dims(int)> shape_of_input) const {
    Dims shape = channels_first(input);
    for (int i = 0; i < stages; ++i)
      shape = (i == depthwise_ ? geometry_ : pointwise_).output_shape(shape, shape_of_input(weights(i)));
    return shape;
  }

  ConvGeometry geometry_;
  ConvGeometry pointwise_;
  FusedEpilogue epilogue_;
  int stages_;
  int depthwise_;
  std::array<cpu::Activation, kMostStages> activations_;
  std::array<std::shared_ptr<const cpu::PackedConv>, kMostStages> packed_;
};

}  // namespace

void add_separable_conv_ops(Registry& ops) {
  ops.add<SeparableConv>("whimbrel.SeparableConv", since(1))
      .inputs(2, 2 + 3 * kMostStages)
      .in_place(FusedEpilogue::kResidual);
}

}  // namespace whimbrel
