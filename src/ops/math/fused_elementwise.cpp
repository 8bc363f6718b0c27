// What fuse_elementwise makes.
#include "ops/math/fused_elementwise.h"

#include "cpu/reduce/normalize.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

using cpu::ChainStep;

// A step is its alternative of ChainStep::Function, the kind within that, and its operands; and three parameters.
constexpr size_t kIntsPerStep = 5;
constexpr size_t kFloatsPerStep = 3;

std::vector<ChainStep> read_steps(Attributes& attributes) {
  const auto ints = attributes.require<Ints>("steps");
  const auto floats = attributes.require<Floats>("parameters");
  std::vector<ChainStep> steps(ints.size() / kIntsPerStep);
  for (size_t i = 0; i < steps.size(); ++i) {
    const int64_t* code = &ints[i * kIntsPerStep];
    const float* p = &floats[i * kFloatsPerStep];
    const std::array<ChainStep::Function, 4> functions{
        static_cast<cpu::BinaryOp>(code[1]), cpu::MultiplyAdd{},
        cpu::Unary{static_cast<cpu::UnaryKind>(code[1]), p[0], p[1], p[2]},
        cpu::Activation{static_cast<cpu::ActivationKind>(code[1]), p[0], p[1]}};
    steps[i].function = functions.at(code[0]);
    std::copy_n(code + 2, 3, steps[i].operands.begin());
  }
  return steps;
}

std::array<const Tensor*, cpu::kMostChainInputs> inputs_of(const Call& io) {
  std::array<const Tensor*, cpu::kMostChainInputs> inputs{};
  for (int i = 0; i < io.inputs(); ++i) inputs[i] = &io.input(i);
  return inputs;
}

class Elementwise final : public OperatorWithSpec<ChainSpec> {
 public:
  explicit Elementwise(Attributes& attributes)
      : OperatorWithSpec({read_steps(attributes)}), chain_(attributes.inputs(), spec_.steps) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    infer_broadcast_of_all(io);
  }

  void run(Call& io) const override {
    const std::array inputs = inputs_of(io);
    chain_.run(std::span(inputs).first(io.inputs()), io.output(0), io.compute());
  }

 private:
  cpu::Chain chain_;
};

// A chain whose result is folded along the axes from `first` up to `end`.
class ReducedElementwise final : public Operator {
 public:
  explicit ReducedElementwise(Attributes& attributes)
      : chain_(attributes.inputs(), read_steps(attributes)),
        kind_(static_cast<cpu::Reduction>(attributes.require<int64_t>("reduction"))),
        first_(static_cast<int>(attributes.require<int64_t>("first"))),
        end_(static_cast<int>(attributes.require<int64_t>("end"))),
        mean_(attributes.require<bool>("mean")),
        keep_(attributes.require<bool>("keepdims")) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    Dims shape;
    for (int i = 0; i < io.inputs(); ++i) shape = broadcast(shape, io.shape(i));
    std::fill(shape.begin() + first_, shape.begin() + end_, 1);
    for (int axis = first_; axis < end_ && !keep_; ++axis) shape.erase(shape.begin() + first_);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    Dims whole;
    for (int i = 0; i < io.inputs(); ++i) whole = broadcast(whole, to_dims(io.input(i).shape()));
    const Shape shape = to_shape(whole);
    // It is never stored, but it is as much work as if it were.
    if (element_count(shape) > io.limits().max_tensor_elements) {
      fail(ErrorCode::LimitExceeded, "a tensor of shape {} passes the limit of {} elements (max_tensor_elements)",
           shape, io.limits().max_tensor_elements);
    }
    const std::array inputs = inputs_of(io);
    chain_.reduce(std::span(inputs).first(io.inputs()), shape, kind_, first_, end_, mean_, io.output<float>(0),
                  io.compute());
  }

 private:
  cpu::Chain chain_;
  cpu::Reduction kind_;
  int first_;
  int end_;
  bool mean_;
  bool keep_;
};

// The first half of a channels-last InstanceNormalization: the mean, and the scale over the deviation.
class ChannelMoments final : public Operator {
 public:
  explicit ChannelMoments(Attributes& attributes) : epsilon_(attributes.get("epsilon", 1e-5F)) {}

  void infer(Inference& io) const override {
    for (const int i : {0, 1}) io.set_type(i, ElementType::Float32);
    Dims shape = shape_of_rank(io, 0, 2, INT_MAX);
    unify(product(io.shape(1)), shape.back(), "the numbers of parameters and of channels");
    std::fill(shape.begin() + 1, shape.end() - 1, 1);
    for (const int i : {0, 1}) io.set_shape(i, shape);
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int64_t channels = in.shape().back();
    const int64_t positions = in.size() / in.shape()[0] / channels;
    for (int64_t sample = 0; sample < in.shape()[0]; ++sample) {
      cpu::channel_moments(in.data<float>() + sample * positions * channels, positions, channels, io.input<float>(1),
                           epsilon_, io.output<float>(0) + sample * channels, io.output<float>(1) + sample * channels,
                           io.compute());
    }
  }

 private:
  float epsilon_;
};

}  // namespace

std::vector<Attribute> chain_attributes(const std::vector<ChainStep>& steps) {
  Ints ints;
  Floats floats;
  for (const ChainStep& step : steps) {
    const auto write = [&](auto kind, float alpha = 0, float beta = 0, float gamma = 0) {
      ints.insert(ints.end(), {static_cast<int64_t>(step.function.index()), static_cast<int64_t>(kind)});
      ints.insert(ints.end(), step.operands.begin(), step.operands.end());
      floats.insert(floats.end(), {alpha, beta, gamma});
    };
    if (const auto* op = std::get_if<cpu::BinaryOp>(&step.function)) {
      write(*op);
    } else if (const auto* unary = std::get_if<cpu::Unary>(&step.function)) {
      write(unary->kind, unary->alpha, unary->beta, unary->gamma);
    } else if (const auto* activation = std::get_if<cpu::Activation>(&step.function)) {
      write(activation->kind, activation->alpha, activation->beta);
    } else {
      write(0);
    }
  }
  return {{"steps", ints}, {"parameters", floats}};
}

void add_fused_elementwise_ops(Registry& ops) {
  OperatorEntry& chain = ops.add<Elementwise>("whimbrel.Elementwise", since(1)).inputs(1, cpu::kMostChainInputs);
  for (int i = 0; i < cpu::kMostChainInputs; ++i) chain.in_place(i);
  ops.add<ReducedElementwise>("whimbrel.ReducedElementwise", since(1)).inputs(1, cpu::kMostChainInputs);
  ops.add<ChannelMoments>("whimbrel.ChannelMoments", since(1)).inputs(2);
}

}  // namespace whimbrel
