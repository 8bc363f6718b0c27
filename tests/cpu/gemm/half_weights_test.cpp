#include <gtest/gtest.h>

#include <cmath>

#include "cpu/convert/convert.h"
#include "cpu/gemm/gemm.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

// Down to the denormal numbers of float16.
std::vector<float> exact_in(ElementType type, int64_t count) {
  std::vector<float> values = random_floats(count, 2);
  for (int64_t i = 0; i < count; ++i) values[i] = std::ldexp(values[i], -static_cast<int>(i % 20));
  std::vector<uint16_t> halves(count);
  convert_serially(values.data(), ElementType::Float32, halves.data(), type, count);
  convert_serially(halves.data(), type, values.data(), ElementType::Float32, count);
  return values;
}

void expect_same_bits(ElementType type, int64_t rows, int64_t columns, int64_t depth, int index) {
  SCOPED_TRACE(testing::Message() << rows << " x " << columns << " x " << depth << ", case " << index);
  const GuardedFloats a(random_floats(rows * depth, 1));
  const GuardedFloats b(exact_in(type, depth * columns));
  const Weights weights{index % 4 < 2 ? MatrixSource{b.data(), columns, 1} : MatrixSource{b.data(), 1, depth}, depth,
                        columns};
  const EpilogueCase finish(index, rows, columns, columns);
  const auto multiply = [&](const ProductKernel& kernel, int threads) {
    Compute compute(threads);
    const PackedMatrix packed(weights, compute, kernel);
    const GuardedFloats out(finish.initial());
    gemm(a.data(), rows, depth, {&packed, out.data(), columns, finish.epilogue(out.data())}, compute);
    return out.values();
  };
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scope(variant);
    const ProductKernel* kernel = find_product_kernel(type, ElementType::Float32);
    if (kernel == nullptr) continue;
    for (const int threads : {1, 16})
      ASSERT_EQ(multiply(*kernel, threads), multiply(float_product_kernel(), 1)) << variant_name(variant);
  }
}

TEST(HalfWeights, GiveTheBitsOfFloatWeights) {
  int index = 0;
  for (const ElementType type : {ElementType::Float16, ElementType::BFloat16}) {
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13, 18}) {
      for (const int64_t columns : {3, 128, 300}) expect_same_bits(type, rows, columns, 23, ++index);
    }
    for (const int64_t rows : {1, 2, 9}) expect_same_bits(type, rows, 128, 1103, ++index);
    expect_same_bits(type, 2, 70, 0, 1);
  }
}

TEST(HalfWeights, AreChosenOnlyIfEveryScaledWeightIsExact) {
  constexpr int64_t kSide = 200;
  const auto stored_as = [](const std::vector<float>& values, float scale) {
    return PackedMatrix::in_fewest_bytes({{values.data(), kSide}, kSide, kSide, scale}, Compute(2))
        .kernel()
        .weight_type;
  };
  std::vector<float> values = exact_in(ElementType::BFloat16, kSide * kSide);
  EXPECT_EQ(stored_as(values, 0.25F), ElementType::BFloat16);
  EXPECT_EQ(stored_as(values, 0.3F), ElementType::Float32);
  values.back() = 0.1F;
  EXPECT_EQ(stored_as(values, 1), ElementType::Float32);
  if (find_product_kernel(ElementType::Float16, ElementType::Float32) != nullptr) {
    EXPECT_EQ(stored_as(exact_in(ElementType::Float16, kSide * kSide), 1), ElementType::Float16);
  }
}

}  // namespace
}  // namespace whimbrel::cpu
