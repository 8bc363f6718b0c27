// Mathematical functions and tests of one input.
#include <cmath>

#include "ops/math/unary_operator.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

template <double (*kFunction)(double)>
double formula(double x, double /*alpha*/, double /*beta*/) {
  return kFunction(x);
}

double negative(double x) { return -x; }
double reciprocal(double x) { return 1 / x; }
double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : std::abs(x); }

int64_t integer_negative(int64_t x, bool /*is_signed*/) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }
int64_t integer_abs(int64_t x, bool is_signed) { return is_signed && x < 0 ? integer_negative(x, true) : x; }
int64_t integer_sign(int64_t x, bool is_signed) { return x == 0 ? 0 : is_signed && x < 0 ? -1 : 1; }
int64_t complement(int64_t x, bool /*is_signed*/) { return ~x; }

class Not final : public Operator {
 public:
  explicit Not(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override { infer_like_input(io); }

  void run(Call& io) const override {
    const auto* in = reinterpret_cast<const uint8_t*>(io.input<bool>(0));
    bool* out = io.output<bool>(0);
    for (int64_t i = 0, count = io.input(0).size(); i < count; ++i) out[i] = in[i] == 0;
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
    bool* out = io.output<bool>(0);
    with_type<float, double>(in.type(), [&]<class T>() {
      for (const T x : in.values<T>()) *out++ = std::isfinite(x) ? false : x > 0 ? positive_ : x < 0 ? negative_ : nan_;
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
  using Kind = cpu::UnaryKind;
  const auto add = [&](const char* name, int opset, const UnaryFunction& function) {
    ops.add<UnaryOperator>(name, since(opset), function).elementwise();
  };
  add("Abs", 1, {formula<std::fabs>, Unary{Kind::Abs}, integer_abs});
  add("Neg", 1, {formula<negative>, Unary{Kind::Neg}, integer_negative});
  add("Sign", 9, {formula<sign>, Unary{Kind::Sign}, integer_sign});
  add("Floor", 1, {formula<std::floor>, Unary{Kind::Floor}});
  add("Ceil", 1, {formula<std::ceil>, Unary{Kind::Ceil}});
  add("Round", 11, {formula<std::nearbyint>, Unary{Kind::Round}});
  add("Reciprocal", 1, {formula<reciprocal>, Unary{Kind::Reciprocal}});
  add("Sqrt", 1, {formula<std::sqrt>, Unary{Kind::Sqrt}});
  add("Exp", 1, {formula<std::exp>, Unary{Kind::Exp}});
  add("Expm1", 29, {formula<std::expm1>, Unary{Kind::Expm1}});
  add("Log", 1, {formula<std::log>, Unary{Kind::Log}});
  add("Log1p", 29, {formula<std::log1p>});
  add("Erf", 9, {formula<std::erf>, Unary{Kind::Erf}});
  add("Sin", 7, {formula<std::sin>, Unary{Kind::Sin}});
  add("Cos", 7, {formula<std::cos>, Unary{Kind::Cos}});
  add("Tan", 7, {formula<std::tan>});
  add("Asin", 7, {formula<std::asin>});
  add("Acos", 7, {formula<std::acos>});
  add("Atan", 7, {formula<std::atan>});
  add("Sinh", 9, {formula<std::sinh>});
  add("Cosh", 9, {formula<std::cosh>});
  add("Tanh", 1, {.kernel = cpu::Activation{cpu::ActivationKind::Tanh}});
  add("Asinh", 9, {formula<std::asinh>});
  add("Acosh", 9, {formula<std::acosh>});
  add("Atanh", 9, {formula<std::atanh>});
  add("BitwiseNot", 18, {.on_integers = complement});
  ops.add<Not>("Not", since(1)).elementwise();
  ops.add<Classify>("IsNaN", since(9), true).elementwise();
  ops.add<Classify>("IsInf", since(10), false).elementwise();
}

}  // namespace whimbrel
