#include "cpu/blocks/block_product.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cpu/convert/packed.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

void check_block_product(int64_t rows, int bits, int64_t block, bool may_round, bool has_whole_zeros = false) {
  const int64_t depth = block == 64 ? 256 : 200;
  const int64_t columns = 77;
  const int64_t blocks = (depth + block - 1) / block;
  std::vector<uint8_t> codes(depth * columns);
  std::mt19937 random(1);
  for (uint8_t& byte : codes) byte = rows % 2 == 0 ? 255 * (random() % 2) : random();
  // By the rows, they are exact in bfloat16, in float16, or in neither.
  std::vector<float> scales = random_floats(blocks * columns, 2);
  const float steps = rows % 3 == 0 ? 0x1p7F : rows % 3 == 1 ? 0x1p10F : 0x1p20F;
  for (float& scale : scales) scale = std::round(scale * steps) / steps;
  std::vector<float> zeros = random_floats(blocks * columns, 3);
  for (float& zero : zeros) zero = !has_whole_zeros ? zero : bits == 8 ? 128 : std::floor(8 + 8 * zero);
  const GuardedFloats a(random_floats(rows * depth, 4));
  EpilogueCase epilogue(static_cast<int>(rows + bits), rows, columns, columns);
  std::vector<double> expected;
  for (int64_t i = 0; i < rows * columns; ++i) {
    double sum = 0;
    for (int64_t k = 0, column = i % columns; k < depth; ++k) {
      const int64_t at = column * blocks + k / block;
      sum += a[i / columns * depth + k] * (read_packed(codes.data(), column * depth + k, bits) - double{zeros[at]}) *
             scales[at];
    }
    expected.push_back(epilogue.apply(sum, i / columns, i % columns));
  }
  const auto kernel = [&](float* out, Compute& compute) {
    const BlockWeights weights({.depth = depth,
                                .columns = columns,
                                .bits = bits,
                                .block = block,
                                .codes = codes.data(),
                                .code_column_stride = depth,
                                .scales = scales.data(),
                                .zeros = zeros.data(),
                                .scale_column_stride = blocks},
                               compute);
    block_gemm(a.data(), rows, weights, may_round, out, epilogue.epilogue(out), compute);
  };
  check_kernel(epilogue.initial(), expected, may_round ? 1e-2 : 1e-5, kernel, epilogue.magnitude());
}

TEST(BlockProduct, EqualsTheDequantizedProduct) {
  for (const int64_t rows : {1, 2, 3, 9}) {
    for (const int64_t block : {16, 32, 128}) {
      for (const int bits : {2, 4, 8}) check_block_product(rows, bits, block, false);
      for (const int bits : {4, 8}) check_block_product(rows, bits, block, true);
    }
  }
}

TEST(BlockProduct, TilesOfManyRowsEqualItWithinTheirRounding) {
  for (const int64_t rows : {12, 17}) {
    for (const int64_t block : {16, 32, 64, 128}) {
      for (const int bits : {4, 8}) check_block_product(rows, bits, block, true, true);
    }
  }
  check_block_product(13, 8, 32, true);
}

// Every sum is as large as it can be, and every activation is a whole code, so nothing is rounded.
TEST(BlockProduct, TilesDoNotSaturate) {
  constexpr int64_t kRows = 12;
  constexpr int64_t kDepth = 128;
  std::vector<float> a(kRows * kDepth, 127);
  std::fill_n(a.begin(), kDepth, -127);
  const float scale = 1;
  for (const auto& [bits, zero, code] : {std::tuple{4, 0, 15}, {4, 15, 0}, {8, 128, 0}, {8, 128, 255}}) {
    const std::vector<uint8_t> codes(kDepth, code == 0 ? 0 : 255);
    const BlockSource source{.depth = kDepth,
                             .columns = 1,
                             .bits = bits,
                             .block = kDepth,
                             .codes = codes.data(),
                             .scales = &scale,
                             .zero = static_cast<float>(zero)};
    std::vector<double> expected(kRows, 127.0 * kDepth * (code - zero));
    expected[0] = -expected[0];
    check_kernel(std::vector<float>(kRows), expected, 0, [&](float* out, Compute& compute) {
      block_gemm(a.data(), kRows, BlockWeights(source), true, out, {}, compute);
    });
  }
}

}  // namespace
}  // namespace whimbrel::cpu
