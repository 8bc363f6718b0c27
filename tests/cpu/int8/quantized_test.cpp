#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/int8/quantized_conv.h"
#include "cpu/int8/quantized_matrix.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

constexpr int64_t kColumns = 70;

std::vector<float> multiply_in_8_bits(const std::vector<float>& a, const std::vector<float>& b, int threads = 1) {
  const Compute compute(threads);
  const Weights weights{{b.data(), kColumns}, std::ssize(b) / kColumns, kColumns};
  WeightSurvey survey;
  survey.add(weights, compute);
  const QuantizedMatrix matrix(weights, survey.balance(), compute);
  const int64_t rows = std::ssize(a) / weights.depth;
  std::vector<float> out(rows * kColumns);
  QuantizedRows(GuardedFloats(a).data(), rows, matrix, compute).multiply(matrix, out.data(), {}, compute);
  return out;
}

// The norm of the error over that of the result.
double relative_error(const std::vector<float>& a, const std::vector<float>& b) {
  const std::vector<float> out = multiply_in_8_bits(a, b);
  const int64_t depth = std::ssize(b) / kColumns;
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    double exact = 0;
    for (int64_t k = 0; k < depth; ++k) exact += double{a[i / kColumns * depth + k]} * b[k * kColumns + i % kColumns];
    error += (out[i] - exact) * (out[i] - exact);
    size += exact * exact;
  }
  return std::sqrt(error / size);
}

TEST(QuantizedMatrix, IsWithinAPercentAtAnyDepthAndTheSameOnEveryCpu) {
  for (const int64_t depth : {64, 77, 96, 224, 300}) {
    const std::vector<float> a = random_floats(19 * depth, 1);
    const std::vector<float> b = random_floats(depth * kColumns, 2);
    EXPECT_LT(relative_error(a, b), 0.011) << depth;
    const std::vector<float> expected = multiply_in_8_bits(a, b);
    for (const Variant variant : tested_variants()) {
      for (const Extensions extensions : {Extensions::None, Extensions::Vectors, Extensions::All}) {
        const ScopedVariant scope(variant, extensions);
        EXPECT_EQ(multiply_in_8_bits(a, b, 3), expected) << variant_name(variant) << ", depth " << depth;
      }
    }
  }
}

// With a plain scale for each row, the other channels would have 1 or 2 codes on each side, and an error of 25%.
TEST(QuantizedMatrix, AHugeChannelThatTheWeightsIgnoreLeavesTheOthersTheirBits) {
  constexpr int64_t kDepth = 256;
  std::vector<float> a = random_floats(8 * kDepth, 1);
  std::vector<float> b = random_floats(kDepth * kColumns, 2);
  for (int64_t row = 0; row < 8; ++row) a[row * kDepth + 5] = 100;
  for (int64_t column = 0; column < kColumns; ++column) b[5 * kColumns + column] /= 100;
  EXPECT_LT(relative_error(a, b), 0.02);
}

TEST(QuantizedMatrix, ARowDependsOnNoOther) {
  constexpr int64_t kDepth = 100;
  std::vector<float> a = random_floats(9 * kDepth, 1);
  const std::vector<float> b = random_floats(kDepth * kColumns, 2);
  a[kDepth + 3] = NAN;
  a[2 * kDepth + 99] = -INFINITY;
  a[3 * kDepth] = 1e30F;
  std::fill_n(&a[4 * kDepth], kDepth, 0);
  const std::vector<float> all = multiply_in_8_bits(a, b);
  for (int64_t row = 0; row < 9; ++row) {
    const std::vector<float> own(&all[row * kColumns], &all[row * kColumns] + kColumns);
    if (row == 1 || row == 2) {
      EXPECT_TRUE(std::ranges::all_of(own, [](float value) { return std::isnan(value); }));
    } else {
      EXPECT_EQ(own, multiply_in_8_bits({&a[row * kDepth], &a[row * kDepth] + kDepth}, b)) << row;
    }
  }
  EXPECT_EQ(all[4 * kColumns], 0);
}

TEST(QuantizedConv, IsNearTheFloatOneAndKeepsImagesApart) {
  const ConvSpec spec{16, 20, 1, {1, 3, 3}, {1, 2, 1}};
  const ConvShape shape{5, {1, 7, 6}, {1, 4, 6}, {0, 1, 1}};
  constexpr int64_t kIn = int64_t{7} * 6 * 16;
  constexpr int64_t kOut = int64_t{4} * 6 * 20;
  std::vector<float> in = random_floats(5 * kIn, 1);
  for (int64_t i = 0; i < kIn; ++i) in[i] = std::abs(in[i]) / 8;
  const std::vector<float> weights = random_floats(int64_t{20} * 16 * 9, 2);
  const std::vector<float> scales = random_floats(20, 3);
  const EpilogueCase finish(1, int64_t{5} * 4 * 6, 20, 20);
  Compute single;
  std::vector<float> floats(5 * kOut);
  PackedConv(spec, weights.data(), scales.data())
      .run(shape, in.data(), floats.data(), finish.epilogue(nullptr), single);
  std::vector<double> expected(floats.begin(), floats.end());
  in[2 * kIn + 7] = -NAN;
  in[3 * kIn] = INFINITY;
  std::fill_n(&expected[2 * kOut], 2 * kOut, NAN);
  check_kernel(finish.initial(), expected, 0.01, [&](float* out, Compute& compute) {
    const auto conv = QuantizedConv::make(spec, misaligned(weights).data() + 1, scales.data(), compute);
    if (!conv) FAIL() << "the weights were refused";
    conv->run(shape, in.data(), out, finish.epilogue(out), compute);
  });
}

}  // namespace
}  // namespace whimbrel::cpu
