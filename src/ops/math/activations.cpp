#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/elementwise/binary.h"
#include "ops/math/unary_operator.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

using cpu::Activation;
using cpu::ActivationKind;
using cpu::Unary;
using cpu::UnaryKind;

double soft_plus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

UnaryFunction relu(Attributes& /*attributes*/) {
  return {.kernel = Activation{ActivationKind::Relu}, .on_integers = cpu::IntegerFunction::Relu};
}

UnaryFunction thresholded_relu(Attributes& attributes) {
  const float alpha = attributes.get("alpha", 1.0F);
  return {.formula = [](double x, double a, double) { return x > a ? x : 0; },
          .kernel = Unary{UnaryKind::ThresholdedRelu, alpha},
          .alpha = alpha};
}

double shrunk(double x, double limit, double bias) {
  const double moved = x < -limit ? x + bias : x - bias;
  return x < -limit || x > limit ? moved : 0;
}

UnaryFunction shrink(Attributes& attributes) {
  const float limit = attributes.get("lambd", 0.5F);
  const float bias = attributes.get("bias", 0.0F);
  return {.formula = shrunk, .kernel = Unary{UnaryKind::Shrink, limit, bias}, .alpha = limit, .beta = bias};
}

UnaryFunction gelu(Attributes& attributes) {
  const bool approximates = attributes.choice<bool>("approximate", {"none", "tanh"});
  return {.kernel = Activation{approximates ? ActivationKind::GeluTanh : ActivationKind::Gelu}};
}

UnaryFunction scaled_elu(float alpha, float gamma) {
  return {.formula = [](double x, double a, double g) { return g * (x > 0 ? x : a * std::expm1(x)); },
          .kernel = Unary{.kind = UnaryKind::Elu, .alpha = alpha * gamma, .gamma = gamma},
          .alpha = alpha,
          .beta = gamma};
}

UnaryFunction elu(Attributes& attributes) { return scaled_elu(attributes.get("alpha", 1.0F), 1); }

UnaryFunction selu(Attributes& attributes) {
  const bool rounded = attributes.opset() < 6;
  return scaled_elu(attributes.get("alpha", rounded ? 1.6732F : 1.67326319F),
                    attributes.get("gamma", rounded ? 1.0507F : 1.05070102F));
}

UnaryFunction celu(Attributes& attributes) {
  const float alpha = attributes.get("alpha", 1.0F);
  return {.formula = [](double x, double a, double) { return x > 0 ? x : a * std::expm1(x / a); },
          .kernel = Unary{UnaryKind::Elu, alpha, 1 / alpha},
          .alpha = alpha};
}

UnaryFunction softplus(Attributes& /*attributes*/) {
  return {[](double x, double, double) { return soft_plus(x); }, Unary{UnaryKind::Softplus}};
}

UnaryFunction softsign(Attributes& /*attributes*/) {
  return {[](double x, double, double) { return x / (1 + std::abs(x)); }, Unary{UnaryKind::Softsign}};
}

UnaryFunction mish(Attributes& /*attributes*/) {
  return {[](double x, double, double) { return x * std::tanh(soft_plus(x)); }, Unary{UnaryKind::Mish}};
}

// Before opset 11 the bounds are attributes.
UnaryFunction fixed_clip(Attributes& attributes) {
  const float low = attributes.get("min", std::numeric_limits<float>::lowest());
  const float high = attributes.get("max", std::numeric_limits<float>::max());
  return {.kernel = Activation{ActivationKind::Clip, low, high}};
}

class Clip final : public Operator {
 public:
  explicit Clip(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override { infer_like_input(io); }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    if (in.type() == ElementType::Float32) {
      constexpr float kInfinity = std::numeric_limits<float>::infinity();
      const Activation clip{ActivationKind::Clip, io.has_input(1) ? scalar_of<float>(io.input(1), "min") : -kInfinity,
                            io.has_input(2) ? scalar_of<float>(io.input(2), "max") : kInfinity};
      return cpu::apply(clip, in.data<float>(), io.output<float>(0), in.size(), io.compute());
    }
    const Tensor* result = &in;
    for (const int bound : {1, 2}) {
      if (!io.has_input(bound)) continue;
      const Tensor limit = as_type(io, io.input(bound), in.type()).reshaped({});
      cpu::binary(bound == 1 ? cpu::BinaryOp::Max : cpu::BinaryOp::Min, *result, limit, io.output(0), io.compute());
      result = &io.output(0);
    }
    if (result == &in) io.set_output(0, in);
  }
};

}  // namespace

void add_activation_ops(Registry& ops) {
  const auto add = [&](const char* name, int opset, UnaryFunction (*read)(Attributes&)) {
    ops.add<UnaryOperator>(name, since(opset), read).elementwise();
  };
  // For a line of activations.inc. `defaults` are those of the attributes alpha and beta, as far as it has them.
  const auto add_fusable = [&](const char* name, int opset, ActivationKind kind, const Floats& defaults = {}) {
    const auto read = [=](Attributes& attributes) {
      return UnaryFunction{.kernel = Activation{kind, defaults.empty() ? 0 : attributes.get("alpha", defaults[0]),
                                                defaults.size() < 2 ? 0 : attributes.get("beta", defaults[1])}};
    };
    ops.add<UnaryOperator>(name, since(opset), read).elementwise();
  };
  add_fusable("LeakyRelu", 1, ActivationKind::LeakyRelu, {0.01F});
  add_fusable("Sigmoid", 1, ActivationKind::Sigmoid);
  add_fusable("HardSigmoid", 1, ActivationKind::HardSigmoid, {0.2F, 0.5F});
  add_fusable("HardSwish", 14, ActivationKind::HardSwish);
  add_fusable("Swish", 24, ActivationKind::Silu, {1});
  add("Relu", 1, relu);
  add("Gelu", 20, gelu);
  add("ThresholdedRelu", 1, thresholded_relu);  // Exporters wrote it for years before opset 10 made it standard.
  add("Shrink", 9, shrink);
  add("Elu", 1, elu);
  add("Selu", 1, selu);
  add("Celu", 12, celu);
  add("Softplus", 1, softplus);
  add("Softsign", 1, softsign);
  add("Mish", 18, mish);
  add("Clip", 1, fixed_clip);
  ops.add<Clip>("Clip", since(11)).inputs(1, 3).elementwise();
}

}  // namespace whimbrel
