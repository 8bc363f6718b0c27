#include "cpu/gemm/gemm.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "cpu/attention/attention.h"
#include "cpu/conv/conv.h"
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

// Calls the body for each kernel that has the product, at two thread counts.
template <class Body>
void for_each_kernel(const Body& body) {
  for (const Variant variant : tested_variants()) {
    for (const Extensions extensions : {Extensions::Vectors, Extensions::All}) {
      const ScopedVariant scope(variant, extensions);
      SCOPED_TRACE(testing::Message() << variant_name(variant) << (can_use_amx() ? " with AMX" : ""));
      if (!active_features().has_any({CpuFeature::Avx512Bf16, CpuFeature::NeonBf16}) ||
          (extensions == Extensions::All && !can_use_amx()))
        continue;
      for (const int threads : {1, 3}) {
        Compute compute(threads);
        body(compute);
      }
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
  for (const int64_t rows : {16, 17, 32, 33, 49}) check_product(rows, 112, 64, ++index);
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
    // AMX and Arm define other roundings.
    if (can_use_amx() || !active_features().has_all({CpuFeature::Avx512Bf16})) return;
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

std::vector<float> rounded(std::vector<float> values) {
  for (float& value : values) value = rounded(value);
  return values;
}

void expect_near(const std::vector<float>& actual, const std::vector<float>& expected, double tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) ASSERT_NEAR(actual[i], expected[i], tolerance) << i;
}

// The float kernels have their own tests, and are the reference here.
TEST(Bfloat16, AConvolutionRoundsBothFactors) {
  const ConvSpec specs[] = {{10, 70},
                            {10, 20, 1, {1, 3, 3}},
                            {40, 17, 1, {1, 3, 3}, {1, 2, 2}},
                            {32, 16, 2, {1, 3, 2}, {1, 1, 1}, {1, 2, 3}},
                            {12, 9, 1, {1, 3, 3}, {1, 2, 2}, {1, 1, 1}, true}};
  for (ConvSpec spec : specs) {
    spec.allow_winograd = false;
    const ConvShape shape{2,
                          {1, 9, 8},
                          spec.kernel[1] == 1 ? Spatial{1, 9, 8} : Spatial{1, 5, 7},
                          {0, spec.kernel[1] / 2, spec.kernel[2] / 2}};
    const std::vector<float> in = random_floats(2 * 9 * 8 * spec.in_channels, 1);
    const std::vector<float> weights =
        random_floats(spec.out_channels * spec.in_channels * spec.kernel[1] * spec.kernel[2], 2);
    const EpilogueCase finish(1, 2 * shape.output[1] * shape.output[2], spec.out_channels, spec.out_channels);
    for_each_kernel([&](Compute& compute) {
      const auto convolve = [&](bool rounds, const std::vector<float>& image, const std::vector<float>& filters) {
        spec.allow_bfloat16 = rounds;
        const PackedConv conv(spec, filters.data());
        EXPECT_EQ(conv.rounds_to_bfloat16(), rounds);
        const GuardedFloats out(finish.initial());
        conv.run(shape, GuardedFloats(image).data(), out.data(), finish.epilogue(out.data()), compute);
        return out.values();
      };
      expect_near(convolve(true, in, weights), convolve(false, rounded(in), rounded(weights)), 3e-5);
    });
  }
}

TEST(Bfloat16, AttentionRoundsItsQueriesKeysAndValues) {
  for (const auto& [keys, heads, is_causal] : {std::tuple{7, 8, false}, {67, 8, true}, {643, 1, false}}) {
    constexpr int64_t kQueries = 53;
    constexpr int64_t kKeyDepth = 22;
    constexpr int64_t kValueDepth = 70;
    const std::vector<float> q = random_floats(heads * kQueries * kKeyDepth, 1);
    const std::vector<float> k = random_floats(int64_t{heads} * keys * kKeyDepth, 2);
    const std::vector<float> v = random_floats(int64_t{heads} * keys * kValueDepth, 3);
    const Attention shape{.batches = 1,
                          .heads = heads,
                          .kv_heads = heads,
                          .queries = kQueries,
                          .keys = keys,
                          .key_depth = kKeyDepth,
                          .value_depth = kValueDepth,
                          .scale = 4,
                          .causal = is_causal};
    for_each_kernel([&](Compute& compute) {
      const auto attend = [&](bool rounds, const std::vector<float>& queries, const std::vector<float>& own_keys) {
        std::vector<float> out(shape.heads * kQueries * kValueDepth);
        Attention problem = shape;
        problem.q = {queries.data(), 0, kQueries * kKeyDepth, kKeyDepth, 1};
        problem.k = {own_keys.data(), 0, shape.keys * kKeyDepth, kKeyDepth, 1};
        problem.v = {v.data(), 0, shape.keys * kValueDepth, kValueDepth, 1};
        problem.out = {out.data(), 0, kQueries * kValueDepth, kValueDepth, 1};
        problem.allow_bfloat16 = rounds;
        attention(problem, compute);
        return out;
      };
      // The weights and the values are each within 2^-8 of their own.
      expect_near(attend(true, q, k), attend(false, rounded(q), rounded(k)), 0x1p-7);
      EXPECT_EQ(attend(true, q, k), attend(true, rounded(q), rounded(k)));
    });
  }
}

TEST(Bfloat16, IsRefusedWithoutTheInstruction) {
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scope(variant, Extensions::None);
    EXPECT_THROW(bfloat16_product_kernel(), Error);
  }
}

}  // namespace
}  // namespace whimbrel::cpu
