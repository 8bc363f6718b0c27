#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "cpu/elementwise/spans.h"
#include "ops/operator.h"

namespace whimbrel {

// An element-wise function of one input.
struct UnaryFunction {
  // What it means, for any type that has no kernel below. An activation brings its own.
  double (*formula)(double x, double alpha, double beta) = nullptr;
  // For float32, and for float64 where that has a loop.
  std::variant<std::monostate, cpu::Unary, cpu::Activation> kernel = {};
  // For integers, which the formula cannot hold exactly.
  std::optional<cpu::IntegerFunction> on_integers = std::nullopt;
  float alpha = 0;
  float beta = 0;
};

class UnaryOperator final : public OperatorWithSpec<UnaryFunction> {
 public:
  UnaryOperator(Attributes& /*attributes*/, const UnaryFunction& function) : OperatorWithSpec(function) {}
  // For a function with parameters.
  UnaryOperator(Attributes& attributes, const std::function<UnaryFunction(Attributes&)>& read)
      : OperatorWithSpec(read(attributes)) {}

  void infer(Inference& io) const override;
  void run(Call& io) const override;
};

}  // namespace whimbrel
