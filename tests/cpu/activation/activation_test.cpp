#include "cpu/activation/activation.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "cpu/simd/variant.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

using enum ActivationKind;

constexpr Activation kAll[] = {
    {None},      {Relu},         {Clip, -1, 6}, {LeakyRelu, 0.01F}, {Sigmoid}, {Tanh}, {HardSigmoid, 0.2F, 0.5F},
    {HardSwish}, {Silu, 1.702F}, {Gelu},        {GeluTanh}};

TEST(Activation, EveryKindIsWithinRoundingOfItsDefinition) {
  std::vector<float> inputs = {0, 1e-20F, -1e-6F, 100, -100, 3e9F, -3e9F};
  for (int i = -12000; i <= 12000; ++i) inputs.push_back(static_cast<float>(i) / 999);
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    for (const Activation& activation : kAll) {
      const GuardedFloats values(inputs);
      activate(activation, values.data(), values.data(), static_cast<int64_t>(inputs.size()));
      for (int64_t i = 0; i < inputs.size(); ++i) {
        const double expected = reference_activation(activation, inputs[i]);
        ASSERT_NEAR(values[i], expected, 3e-7 * std::abs(expected) + 2e-7 * std::min(1.0F, std::abs(inputs[i]) * 4))
            << variant_name(variant) << ", kind " << static_cast<int>(activation.kind) << " of " << inputs[i];
      }
    }
  }
}

TEST(Activation, KeepsNanAndReachesItsLimits) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float inputs[] = {std::nanf(""), kInfinity, -kInfinity};
  for (const Activation& activation : kAll) {
    // Where the definition multiplies -inf by zero there is no single right answer.
    const int64_t count = std::isnan(reference_activation(activation, -kInfinity)) ? 2 : 3;
    std::vector<double> expected;
    for (int64_t i = 0; i < count; ++i) expected.push_back(reference_activation(activation, inputs[i]));
    check_kernel(std::vector<float>(count), expected, 0,
                 [&](float* out, Compute& /*compute*/) { activate(activation, inputs, out, count); });
  }
}

}  // namespace
}  // namespace whimbrel::cpu
