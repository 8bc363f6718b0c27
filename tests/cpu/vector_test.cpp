#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/simd/variant.h"
#include "cpu/vector/binary.h"
#include "cpu/vector/convert.h"
#include "cpu/vector/normalize.h"
#include "cpu/vector/pool.h"
#include "cpu/vector/reduce.h"
#include "cpu/vector/softmax.h"
#include "cpu/vector/transpose.h"
#include "cpu/vector/unary.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

// Around each vector's width, and past a thread's grain.
constexpr int64_t kSizes[] = {1, 3, 8, 17, 64, 83, 300};

void check(const std::vector<double>& expected, double tolerance, const std::function<void(float*, Compute&)>& kernel) {
  check_kernel(std::vector<float>(expected.size(), 7), expected, tolerance, kernel);
}

// Calls body(input, length, inner) for arrays of shape [2, length, inner].
void for_each_shape(const std::function<void(const GuardedFloats&, int64_t, int64_t)>& body) {
  for (const int64_t length : kSizes) {
    for (const int64_t inner : kSizes) {
      SCOPED_TRACE(testing::Message() << length << " x " << inner);
      body(GuardedFloats(random_floats(2 * length * inner, 1)), length, inner);
    }
  }
}

// The sums of term(x) along the middle axis, at the position of each x.
std::vector<double> line_sums(const GuardedFloats& x, int64_t length, int64_t inner, double (*term)(double)) {
  std::vector<double> sums(2 * inner);
  std::vector<double> spread(2 * length * inner);
  for (int64_t i = 0; i < spread.size(); ++i) sums[i / (length * inner) * inner + i % inner] += term(x[i]);
  for (int64_t i = 0; i < spread.size(); ++i) spread[i] = sums[i / (length * inner) * inner + i % inner];
  return spread;
}

TEST(Vector, TranspositionPutsEveryElementInItsPlace) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    std::vector<double> expected(2 * length * inner);
    for (int64_t i = 0; i < expected.size(); ++i) {
      expected[(i / (length * inner) * inner + i % inner) * length + i / inner % length] = x[i];
    }
    check(expected, 0, [&](float* out, Compute& compute) {
      transpose(x.data(), out, {2, length, inner}, {0, 2, 1}, 4, compute);
    });
  });
}

TEST(Vector, ArithmeticBroadcastsOverAMiddleAxis) {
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

TEST(Vector, SoftmaxFollowsItsDefinitionAlongAnyAxis) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    std::vector<double> expected = line_sums(x, length, inner, std::exp);
    for (int64_t i = 0; i < expected.size(); ++i) expected[i] = std::exp(double{x[i]}) / expected[i];
    check(expected, 5e-7,
          [&](float* out, Compute& compute) { softmax(x.data(), out, 2, length, inner, false, compute); });
  });
}

TEST(Vector, ReductionSumsAlongAnyAxis) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    const std::vector<double> sums = line_sums(x, length, inner, std::fabs);
    std::vector<double> expected(2 * inner);
    for (int64_t i = 0; i < expected.size(); ++i) expected[i] = sums[i / inner * length * inner + i % inner] / 3;
    check(expected, 1e-6, [&](float* out, Compute& compute) {
      reduce(Reduction::SumOfMagnitudes, x.data(), out, 2, length, inner, 3, compute);
    });
  });
}

TEST(Vector, NormalizationSurvivesALargeMeanInEitherLayout) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    for (int64_t i = 0; i < 2 * length * inner; ++i) x[i] += 100;
    const std::vector<double> sums = line_sums(x, length, inner, [](double v) { return v; });
    std::vector<double> expected = line_sums(x, length, inner, [](double v) { return v * v; });
    const auto count = static_cast<double>(length);
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double mean = sums[i] / count;
      expected[i] = (x[i] - mean) / std::sqrt(expected[i] / count - mean * mean + 0.5) * 2 + 2;
    }
    const GuardedFloats twos(std::vector<float>(std::max(length, inner), 2));
    check(expected, 2e-5, [&](float* out, Compute& compute) {
      if (inner > 1)
        return normalize_channels_last(x.data(), out, 2, length, inner, twos.data(), twos.data(), 0.5F, compute);
      normalize(Normalization<float>{x.data(), out, 2, length, 1, twos.data(), twos.data(), 1, 0.5F}, compute);
    });
  });
}

TEST(Vector, MaxPoolingIgnoresThePadding) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    std::vector<double> expected(2 * length * inner);
    for (int64_t i = 0; i < expected.size(); ++i) {
      const int64_t position = i / inner % length;
      expected[i] = std::max({x[i], x[position > 0 ? i - inner : i], x[position + 1 < length ? i + inner : i]});
    }
    const PoolAxes axes{PoolAxis(), PoolAxis(), PoolAxis{length, length, 3, 1, 1, 1, 1}};
    check(expected, 0, [&](float* out, Compute& compute) {
      pool_channels_last(PoolKind::Max, axes, x.data(), out, 2, inner, compute);
    });
  });
}

TEST(Vector, FunctionsAreAccurateAtEveryMagnitude) {
  using enum UnaryKind;
  using Case = std::pair<UnaryKind, double (*)(double)>;
  std::vector<float> inputs = {0, 0.5F, 2.5F, -1.5F, HUGE_VALF, -HUGE_VALF, NAN};
  for (int i = -14000; i < 12700; ++i)
    inputs.push_back(std::exp2(static_cast<float>(i) / 100) * (i % 3 == 0 ? -1.0F : 1.0F));
  const Compute compute;
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    for (const Case& function : {Case{Sin, std::sin}, Case{Cos, std::cos}, Case{Log, std::log}, Case{Expm1, std::expm1},
                                 Case{Floor, std::floor}, Case{Ceil, std::ceil}, Case{Round, std::nearbyint}}) {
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

TEST(Vector, HalfConversionsAgreeWithTheScalarRulesOnEveryCodeAndTie) {
  constexpr int64_t kCodes = 1 << 16;
  std::vector<uint16_t> codes(kCodes);
  std::iota(codes.begin(), codes.end(), 0);
  const Compute compute;
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    for (const ElementType type : {ElementType::Float16, ElementType::BFloat16}) {
      std::vector<float> values(kCodes);
      convert(codes.data(), type, values.data(), ElementType::Float32, kCodes, compute);
      for (int code = 0; code + 1 < kCodes; ++code) {
        const double exact = decode_small_float(type, code);
        ASSERT_TRUE(std::isnan(exact) ? std::isnan(values[code]) : values[code] == exact) << code;
        values[code] = static_cast<float>((exact + decode_small_float(type, code + 1)) / 2);
      }
      std::vector<uint16_t> rounded(kCodes);
      convert(values.data(), ElementType::Float32, rounded.data(), type, kCodes, compute);
      for (int code = 0; code < kCodes; ++code) {
        if (std::isnan(values[code])) continue;
        ASSERT_EQ(rounded[code], encode_small_float(type, values[code])) << variant_name(variant) << " " << code;
      }
    }
  }
}

}  // namespace
}  // namespace whimbrel::cpu
