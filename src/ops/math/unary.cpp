// Mathematical functions and tests of one input.
#include <cmath>

#include "base/vectorize.h"
#include "ops/math/unary_operator.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

template <double (*kFunction)(double)>
double formula(double x, double /*alpha*/, double /*beta*/) {
  return kFunction(x);
}

class Not final : public Operator {
 public:
  explicit Not(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override { infer_like_input(io); }

  void run(Call& io) const override {
    const auto* in = reinterpret_cast<const uint8_t*>(io.input<bool>(0));
    auto* out = reinterpret_cast<uint8_t*>(io.output<bool>(0));
    const int64_t count = io.input(0).size();
    WHIMBREL_VECTORIZE
    for (int64_t i = 0; i < count; ++i) out[i] = in[i] == 0;
  }
};

// IsNaN and IsInf.
class Classify final : public Operator {
 public:
  Classify(Attributes& attributes, bool finds_nan)
      : nan_(finds_nan),
        positive_(!finds_nan && attributes.get("detect_positive", true)),
        negative_(!finds_nan && attributes.get("detect_negative", true)) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Bool);
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const ElementType type = io.input(0).type();
    if (!is_floating(type)) unsupported_type(type);
    const Tensor in = as_type(io, io.input(0), type == ElementType::Float64 ? type : ElementType::Float32);
    auto* out = reinterpret_cast<uint8_t*>(io.output<bool>(0));
    with_type<float, double>(in.type(), [&]<class T>() {
      const T* x = in.data<T>();
      const int64_t count = in.size();
      // Nothing equals a NaN, so that stands for a limit which is not looked for.
      const T high = positive_ ? HUGE_VAL : NAN;
      const T low = negative_ ? -HUGE_VAL : NAN;
      if (nan_) {
        WHIMBREL_VECTORIZE
        for (int64_t i = 0; i < count; ++i) out[i] = x[i] != x[i];
      } else {
        WHIMBREL_VECTORIZE
        for (int64_t i = 0; i < count; ++i) out[i] = static_cast<int>(x[i] == high) | static_cast<int>(x[i] == low);
      }
    });
  }

 private:
  bool nan_;
  bool positive_;
  bool negative_;
};

}  // namespace

void add_unary_ops(Registry& ops) {
  using cpu::Unary;
  using Integer = cpu::IntegerFunction;
  using Kind = cpu::UnaryKind;
  const auto add = [&](const char* name, int opset, const UnaryFunction& function) {
    ops.add<UnaryOperator>(name, since(opset), function).elementwise();
  };
  add("Abs", 1, {nullptr, Unary{Kind::Abs}, Integer::Abs});
  add("Neg", 1, {nullptr, Unary{Kind::Neg}, Integer::Neg});
  add("Sign", 9, {nullptr, Unary{Kind::Sign}, Integer::Sign});
  add("Floor", 1, {.kernel = Unary{Kind::Floor}});
  add("Ceil", 1, {.kernel = Unary{Kind::Ceil}});
  add("Round", 11, {.kernel = Unary{Kind::Round}});
  add("Reciprocal", 1, {.kernel = Unary{Kind::Reciprocal}});
  add("Sqrt", 1, {.kernel = Unary{Kind::Sqrt}});
  add("Exp", 1, {.kernel = Unary{Kind::Exp}});
  add("Expm1", 29, {formula<std::expm1>, Unary{Kind::Expm1}});
  add("Log", 1, {.kernel = Unary{Kind::Log}});
  add("Log1p", 29, {formula<std::log1p>, Unary{Kind::Log1p}});
  add("Erf", 9, {formula<std::erf>, Unary{Kind::Erf}});
  add("Sin", 7, {formula<std::sin>, Unary{Kind::Sin}});
  add("Cos", 7, {formula<std::cos>, Unary{Kind::Cos}});
  add("Tan", 7, {formula<std::tan>});
  add("Asin", 7, {formula<std::asin>, Unary{Kind::Asin}});
  add("Acos", 7, {formula<std::acos>, Unary{Kind::Acos}});
  add("Atan", 7, {formula<std::atan>, Unary{Kind::Atan}});
  add("Sinh", 9, {formula<std::sinh>});
  add("Cosh", 9, {formula<std::cosh>});
  add("Tanh", 1, {.kernel = cpu::Activation{cpu::ActivationKind::Tanh}});
  add("Asinh", 9, {formula<std::asinh>});
  add("Acosh", 9, {formula<std::acosh>});
  add("Atanh", 9, {formula<std::atanh>});
  add("BitwiseNot", 18, {.on_integers = Integer::Complement});
  ops.add<Not>("Not", since(1)).elementwise();
  ops.add<Classify>("IsNaN", since(9), true).elementwise();
  ops.add<Classify>("IsInf", since(10), false).elementwise();
}

}  // namespace whimbrel
