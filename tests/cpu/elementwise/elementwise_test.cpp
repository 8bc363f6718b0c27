#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_check.h"
#include "cpu/elementwise/binary.h"
#include "cpu/elementwise/spans.h"

namespace whimbrel::cpu {
namespace {

TEST(Elementwise, ArithmeticBroadcastsOverAMiddleAxis) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    const GuardedFloats y(random_floats(2 * inner, 2));
    std::vector<double> expected(2 * length * inner);
    for (int64_t i = 0; i < expected.size(); ++i) expected[i] = y[i / (length * inner) * inner + i % inner] - x[i];
    check(expected, 0, [&](float* out, Compute& compute) {
      Tensor result = Tensor::view(ElementType::Float32, {2, length, inner}, out);
      binary(BinaryOp::Sub, Tensor::view(result.type(), {2, 1, inner}, y.data()),
             Tensor::view(result.type(), result.shape(), x.data()), result, compute);
    });
  });
}

TEST(Elementwise, FunctionsAreAccurateAtEveryMagnitude) {
  using enum UnaryKind;
  using Case = std::pair<UnaryKind, double (*)(double)>;
  std::vector<float> inputs = {0, 0.5F, 2.5F, -1.5F, HUGE_VALF, -HUGE_VALF, NAN};
  for (int i = -14000; i < 12700; ++i)
    inputs.push_back(std::exp2(static_cast<float>(i) / 100) * (i % 3 == 0 ? -1.0F : 1.0F));
  const Compute compute;
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    for (const Case& function :
         {Case{Sin, std::sin}, Case{Cos, std::cos}, Case{Log, std::log}, Case{Expm1, std::expm1},
          Case{Floor, std::floor}, Case{Ceil, std::ceil}, Case{Round, std::nearbyint}, Case{Log1p, std::log1p},
          Case{Asin, std::asin}, Case{Acos, std::acos}, Case{Atan, std::atan}}) {
      const GuardedFloats values(inputs);
      apply(Unary{function.first}, values.data(), values.data(), static_cast<int64_t>(inputs.size()), compute);
      for (int64_t i = 0; i < inputs.size(); ++i) {
        const auto expected = static_cast<float>(function.second(inputs[i]));
        if (values[i] == expected || (std::isnan(expected) && std::isnan(values[i]))) continue;
        ASSERT_NEAR(values[i], expected, 8e-7 * std::abs(expected))
            << variant_name(variant) << ", kind " << static_cast<int>(function.first) << " of " << inputs[i];
      }
    }
  }
}

TEST(Elementwise, FunctionsOfDoublesAreAccurateAtEveryMagnitude) {
  std::vector<double> inputs = {0, 1, 709.7, 709.9, -745, -746, HUGE_VAL, -HUGE_VAL, NAN};
  for (int i = -10740; i < 10230; ++i) inputs.push_back(std::exp2(i / 10.0) * (i % 3 == 0 ? -1 : 1));
  for (int i = -3000; i < 3000; ++i) inputs.push_back(i / 137.0);
  const auto count = static_cast<int64_t>(inputs.size());
  std::vector<double> values(count);
  const auto expect_function = [&](double (*function)(double)) {
    for (int64_t i = 0; i < count; ++i) {
      const double expected = function(inputs[i]);
      if (values[i] == expected || (std::isnan(expected) && std::isnan(values[i]))) continue;
      ASSERT_NEAR(values[i], expected, 1e-15 * std::abs(expected) + 5e-324) << "of " << inputs[i];
    }
  };
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    double_span(UnaryKind::Exp)(inputs.data(), values.data(), count);
    expect_function(std::exp);
    double_span(UnaryKind::Log)(inputs.data(), values.data(), count);
    expect_function(std::log);
    activate({ActivationKind::Tanh}, inputs.data(), values.data(), count);
    expect_function(std::tanh);
  }
}

}  // namespace
}  // namespace whimbrel::cpu
