#include "cpu/gemm/gemm.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "kernel_check.h"
#include "whimbrel/error.h"

namespace whimbrel::cpu {
namespace {

// To eight significant bits, with ties to even.
float rounded(float value) {
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

// Calls the body for each variant that has the product, at two thread counts.
template <class Body>
void for_each_kernel(const Body& body) {
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scope(variant);
    SCOPED_TRACE(variant_name(variant));
    for (const int threads : {1, 3}) {
      Compute compute(threads);
      if (active_features().has_all({CpuFeature::Avx512Bf16})) body(compute);
    }
  }
}

void multiply(const float* a, int64_t rows, const Weights& b, float* out, const Epilogue& epilogue, Compute& compute) {
  const PackedMatrix packed(b, compute, bfloat16_product_kernel());
  gemm(a, rows, b.depth, {&packed, out, b.columns, epilogue}, compute);
}

void check_product(int64_t rows, int64_t columns, int64_t depth, int index) {
  SCOPED_TRACE(testing::Message() << rows << " x " << columns << " x " << depth << ", case " << index);
  const GuardedFloats a(random_floats(rows * depth, 1));
  const GuardedFloats b(random_floats(depth * columns, 2));
  const GuardedFloats scales(random_floats(columns, 3));
  const MatrixSource source = index % 4 < 2 ? MatrixSource{b.data(), columns, 1} : MatrixSource{b.data(), 1, depth};
  EpilogueCase finish(index, rows, columns, columns);
  std::vector<float> left = a.values();
  for (float& value : left) value = rounded(value);
  std::vector<double> expected(rows * columns);
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < depth; ++k) {
      const double weight = rounded(b[k * source.row_stride + j * source.column_stride] * (0.5F * scales[j]));
      for (int64_t i = 0; i < rows; ++i) expected[i * columns + j] += left[i * depth + k] * weight;
    }
    for (int64_t i = 0; i < rows; ++i) expected[i * columns + j] = finish.apply(expected[i * columns + j], i, j);
  }
  for_each_kernel([&](Compute& compute) {
    const GuardedFloats out(finish.initial());
    multiply(a.data(), rows, {source, depth, columns, 0.5F, scales.data()}, out.data(), finish.epilogue(out.data()),
             compute);
    ASSERT_TRUE(out.guard_is_intact());
    for (int64_t i = 0; i < rows * columns; ++i) ASSERT_NEAR(out[i], expected[i], 3e-6 * finish.magnitude()) << i;
  });
}

TEST(Bfloat16, MatchesANaiveProductOfRoundedFactors) {
  int index = 0;
  for (const int64_t rows : {0, 1, 2, 3, 4, 5, 6, 13}) {
    for (const int64_t columns : {0, 1, 17, 48, 64, 150}) {
      for (const int64_t depth : {0, 1, 19}) check_product(rows, columns, depth, index += 7);
    }
  }
  check_product(7, 20, 2301, 1);
  check_product(100, 70, 80, 2);
}

TEST(Bfloat16, SumsBitForBitAsTheInstructionIsDefined) {
  constexpr int64_t kDepth = 64;
  constexpr int64_t kColumns = 70;
  std::vector<float> a = random_floats(kDepth, 1);
  const std::vector<float> b = random_floats(kDepth * kColumns, 2);
  // Two ties, a pair that looks like a denormal float, and a spread that makes the order of the sums show.
  a[0] = 1 + 1.0F / 256;
  a[1] = 1 + 3.0F / 256;
  a[3] = 0;
  for (int k = 4; k < kDepth; ++k) a[k] = std::ldexp(a[k], -(k % 13));
  std::vector<float> expected(kColumns);
  for (int64_t j = 0; j < kColumns; ++j) {
    for (int64_t k = 0; k < kDepth; ++k)
      expected[j] = std::fma(rounded(a[k ^ 1]), rounded(b[(k ^ 1) * kColumns + j]), expected[j]);
  }
  for_each_kernel([&](Compute& compute) {
    std::vector<float> out(kColumns);
    multiply(a.data(), 1, {{b.data(), kColumns}, kDepth, kColumns}, out.data(), {}, compute);
    EXPECT_EQ(out, expected);
  });
}

TEST(Bfloat16, AnInfinityOrNaNStaysInItsOwnRow) {
  const float infinity = std::numeric_limits<float>::infinity();
  const float a[] = {1, 2, 3, infinity, 1, 1, 1, std::nanf(""), 1, 4, 5, 6};
  const float b[] = {1, 1, 1};
  for_each_kernel([&](Compute& compute) {
    float out[4];
    multiply(a, 4, {{b, 1}, 3, 1}, out, {}, compute);
    EXPECT_EQ(out[0], 6);
    EXPECT_EQ(out[1], infinity);
    EXPECT_TRUE(std::isnan(out[2]));
    EXPECT_EQ(out[3], 15);
  });
}

TEST(Bfloat16, IsRefusedWithoutTheInstruction) {
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scope(variant, false);
    EXPECT_THROW(bfloat16_product_kernel(), Error);
  }
}

}  // namespace
}  // namespace whimbrel::cpu
