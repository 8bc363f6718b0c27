#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "cpu/int8/integer_product.h"
#include "cpu/int8/integer_winograd.h"
#include "cpu/simd/variant.h"
#include "kernel_check.h"
#include "whimbrel/error.h"

namespace whimbrel::cpu {
namespace {

// Calls the body for each variant, with each dot product that it has, at two thread counts.
template <class Body>
void for_each_kernel(const Body& body) {
  for (const Variant variant : tested_variants()) {
    for (const Extensions extensions : {Extensions::None, Extensions::Vectors, Extensions::All}) {
      const ScopedVariant scope(variant, extensions);
      const bool extended = extensions != Extensions::None;
      if (extensions == Extensions::All && !active_features().has_any({CpuFeature::Amx, CpuFeature::NeonI8mm}))
        continue;
      for (const Dot dot : {Dot::Words, Dot::Bytes}) {
        if (extended ? !has_dot_products() || dot != best_dot() : dot > best_dot()) continue;
        SCOPED_TRACE(testing::Message() << variant_name(variant) << ", extensions " << static_cast<int>(extensions)
                                        << ", step " << static_cast<int>(dot));
        for (const int threads : {1, 3}) body(dot, Compute(threads));
      }
    }
  }
}

struct Codes {
  Codes(int64_t count, bool is_signed, bool extreme, unsigned seed) : bytes(count), lowest(is_signed ? -128 : 0) {
    std::mt19937 random(seed);
    for (uint8_t& byte : bytes)
      byte = static_cast<uint8_t>(lowest + (extreme ? (random() % 8 != 0) * 255 : random() % 256));
  }
  int32_t operator[](int64_t i) const { return lowest < 0 ? static_cast<int8_t>(bytes[i]) : bytes[i]; }
  std::vector<int32_t> values() const {
    std::vector<int32_t> all(bytes.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = (*this)[static_cast<int64_t>(i)];
    return all;
  }

  std::vector<uint8_t> bytes;
  int lowest;
};

// A 2-D convolution on random codes, with its sums in 64 bits. The bits of `kind` choose signs and extremes.
struct Case {
  Case(const ConvSpec& conv, int64_t height, int64_t width, int64_t pad, unsigned kind, bool zero_for_each_row = false)
      : spec(conv),
        shape{2, {1, height, width}, {1, 1, 1}, {0, conv.kernel[1] > 1 ? pad : 0, pad}},
        channels(conv.in_channels / conv.groups),
        taps(conv.kernel[1] * conv.kernel[2]),
        x(2 * height * width * conv.in_channels, (kind & 1) != 0, (kind & 4) != 0, kind),
        w(conv.out_channels * channels * taps, (kind & 2) != 0, (kind & 4) != 0, kind + 10),
        x_zero(Codes(zero_for_each_row ? 2 * height * width : 1, x.lowest < 0, false, kind + 20).values()),
        w_zero(kind % 3 == 0 ? std::vector<int32_t>{0} : Codes(conv.out_channels, w.lowest < 0, false, 30).values()) {
    // Like trained weights: small, but for a few neighbours that would saturate 16 bits.
    for (int64_t i = 0; (kind & 8) != 0 && i < std::ssize(w.bytes); ++i) {
      const int outlier = i / 1000 % 2 == 0 ? 127 : -128;
      w.bytes[i] = static_cast<uint8_t>(w.lowest + 128 + (i % 1000 <= taps ? outlier : (w[i] - w.lowest - 128) / 2));
    }
    for (const int axis : {1, 2}) {
      const int64_t extent = (spec.kernel[axis] - 1) * spec.dilations[axis] + 1;
      shape.output[axis] = (shape.input[axis] + 2 * shape.pads[axis] - extent) / spec.strides[axis] + 1;
    }
    for (int64_t row = 0; row < 2 * shape.output[1] * shape.output[2]; ++row) {
      for (int64_t column = 0; column < spec.out_channels; ++column) sums.push_back(sum(row, column));
    }
  }

  int64_t sum(int64_t row, int64_t column) const {
    const int64_t line = row / shape.output[2];
    int64_t total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t i =
          line % shape.output[1] * spec.strides[1] + tap / spec.kernel[2] * spec.dilations[1] - shape.pads[1];
      const int64_t j =
          row % shape.output[2] * spec.strides[2] + tap % spec.kernel[2] * spec.dilations[2] - shape.pads[2];
      if (i < 0 || i >= shape.input[1] || j < 0 || j >= shape.input[2]) continue;
      const int64_t pixel = (line / shape.output[1] * shape.input[1] + i) * shape.input[2] + j;
      const int64_t first = pixel * spec.in_channels + column / (spec.out_channels / spec.groups) * channels;
      for (int64_t c = 0; c < channels; ++c) {
        total += int64_t{x[first + c] - x_zero[row % x_zero.size()]} *
                 (w[(column * channels + c) * taps + tap] - w_zero[column % w_zero.size()]);
      }
    }
    return total;
  }

  void run(IntegerProduct product, Dot dot, const Compute& compute) const {
    if (product.x == nullptr) {
      product.x = x.bytes.data();
      product.x_type = x.lowest < 0 ? ElementType::Int8 : ElementType::UInt8;
    }
    product.x_zero = x_zero;
    product.w_zero = w_zero;
    integer_conv(IntegerWeights(spec, {w.bytes.data(), w.lowest < 0, channels * taps, taps}, dot, compute), shape,
                 product, compute);
  }

  void expect_exact_sums() const {
    for_each_kernel([&](Dot dot, const Compute& compute) {
      const GuardedFloats out{std::vector<float>(sums.size())};
      run({.out = out.data()}, dot, compute);
      std::vector<int32_t> actual(sums.size());
      std::memcpy(actual.data(), out.data(), actual.size() * sizeof(int32_t));
      ASSERT_TRUE(std::equal(sums.begin(), sums.end(), actual.begin()));
      ASSERT_TRUE(out.guard_is_intact());
    });
  }

  ConvSpec spec;
  ConvShape shape;
  int64_t channels;
  int64_t taps;
  Codes x;
  Codes w;
  std::vector<int32_t> x_zero;
  std::vector<int32_t> w_zero;
  std::vector<int64_t> sums;
};

TEST(IntegerProduct, MatricesAroundTheTileEqualInt64) {
  unsigned kind = 0;
  for (const int64_t rows : {1, 2, 3, 7}) {
    for (const int64_t depth : {1, 6, 16, 131}) {
      for (const int64_t columns : {1, 16, 33, 64, 83}) {
        SCOPED_TRACE(testing::Message() << rows << "x" << depth << "x" << columns);
        ++kind;
        Case({depth, columns}, 1, rows, 0, kind, kind % 7 < 2).expect_exact_sums();
      }
    }
  }
}

TEST(IntegerProduct, WinogradsMethodEqualsInt64) {
  unsigned kind = 0;
  for (const auto& [taps, dilation] : {std::pair{3, 1}, {4, 2}, {5, 1}, {7, 3}, {11, 5}}) {
    SCOPED_TRACE(testing::Message() << taps << " taps");
    const Case conv({34, 19 + taps, 1, {1, 1, taps}, {1, 1, 1}, {1, 1, dilation}}, 1, 240 + taps, taps, 3 + kind++);
    ASSERT_TRUE(winograd_pays(IntegerWeights(conv.spec, {conv.w.bytes.data()}, Dot::Words), conv.shape, {}));
    conv.expect_exact_sums();
  }
}

TEST(IntegerProduct, WinogradsMethodHoldsTheLargestSumsOfItsDeepestLayer) {
  const ConvSpec spec{1376, 16, 1, {1, 1, 3}};
  const ConvShape shape{1, {1, 1, 402}, {1, 1, 400}};
  const std::vector<uint8_t> codes(int64_t{402} * 1376, 255);
  for_each_kernel([&](Dot dot, const Compute& compute) {
    const IntegerWeights weights(spec, {codes.data(), false, int64_t{1376} * 3, 3}, dot);
    std::vector<int32_t> sums(int64_t{400} * 16);
    integer_conv(weights, shape, {.x = codes.data(), .out = sums.data()}, compute);
    EXPECT_EQ(sums, std::vector<int32_t>(sums.size(), 1376 * 3 * 255 * 255));
  });
  EXPECT_TRUE(suits_winograd(spec));
  EXPECT_FALSE(suits_winograd({1378, 16, 1, {1, 1, 3}}));
}

TEST(IntegerProduct, ConvolutionsEqualInt64) {
  const ConvSpec specs[] = {{3, 20, 1, {1, 3, 3}, {1, 2, 2}},
                            {8, 65, 1, {1, 1, 5}, {1, 1, 1}, {1, 1, 2}},
                            {8, 9, 1, {1, 1, 1}, {1, 2, 2}},
                            {12, 10, 2, {1, 2, 3}},
                            {4, 8, 4, {1, 3, 3}},
                            {70, 70, 70, {1, 3, 3}, {1, 1, 2}, {1, 2, 1}}};
  for (const ConvSpec& spec : specs) {
    for (unsigned kind = 0; kind < 16; ++kind) Case(spec, 5, 11, kind % 3, kind).expect_exact_sums();
  }
}

TEST(IntegerProduct, OutlyingWeightsDoNotSaturateTheByteForm) {
  const Case conv({128, 40, 2, {1, 1, 3}}, 1, 9, 1, 10);
  conv.expect_exact_sums();
  for_each_kernel([&](Dot dot, const Compute& /*compute*/) {
    const IntegerWeights weights(conv.spec, {conv.w.bytes.data(), true, conv.channels * conv.taps, conv.taps}, dot);
    EXPECT_EQ(weights.dot(), dot);
    EXPECT_EQ(weights.stretch_count() == 0,
              dot == Dot::Words || active_variant() != Variant::Avx2 || has_dot_products());
  });
}

// Codes that follow their weights' signs reach the bound that the norms give, so the sums cross 16 bits at some size.
TEST(IntegerProduct, SmallCodesAreExactOnBothSidesOfEveryBound) {
  for (const int32_t zero : {0, 3, 128, 250}) {
    for (const int size : {1, 9, 16, 17, 32, 33, 64, 127}) {
      SCOPED_TRACE(testing::Message() << "zero point " << zero << ", codes of " << size);
      Case conv({214, 24, 1, {1, 3, 3}}, 2, 5, 1, 2);
      conv.x_zero = {zero};
      conv.w_zero = {0};
      for (int64_t i = 0; i < std::ssize(conv.w.bytes); ++i) {
        const int64_t channel = i / conv.taps % conv.channels;
        const int magnitude = channel / 2 == 40 ? 128 : size % 2 == 0 ? 32 : 16 + conv.w.bytes[i] % 17;
        conv.w.bytes[i] = static_cast<uint8_t>(channel % 64 < 40 ? std::min(magnitude, 127) : -magnitude);
        if (i / conv.taps / conv.channels % 3 == 1) conv.w.bytes[i] = ~conv.w.bytes[i];
      }
      for (int64_t i = 0; i < std::ssize(conv.x.bytes); ++i) {
        const int distance = i / conv.channels % 7 == 2 ? size : size / 4;
        conv.x.bytes[i] =
            static_cast<uint8_t>(std::clamp(zero + (i % conv.channels % 64 < 40 ? distance : -distance), 0, 255));
      }
      for (size_t i = 0; i < conv.sums.size(); ++i)
        conv.sums[i] = conv.sum(static_cast<int64_t>(i / 24), static_cast<int64_t>(i % 24));
      conv.expect_exact_sums();
    }
  }
}

TEST(IntegerProduct, ADeepSumIsExactOrAnError) {
  for (unsigned kind = 1; kind < 4; ++kind) Case({40001, 3}, 1, 1, 0, kind, true).expect_exact_sums();
  Case overflowing({100000, 1}, 1, 1, 0, 4);
  overflowing.x_zero = overflowing.w_zero = {0};
  ASSERT_GT(overflowing.sum(0, 0), INT32_MAX);
  std::vector<int32_t> out(overflowing.sums.size());
  for_each_kernel([&](Dot dot, const Compute& compute) {
    EXPECT_THROW(overflowing.run({.out = out.data()}, dot, compute), Error);
  });
}

// Powers of two keep every step exact, so ties do occur and must go to the even code.
TEST(IntegerProduct, FloatsGoInAndFloatsOrCodesComeOut) {
  const Case conv({6, 70, 1, {1, 3, 3}}, 4, 5, 1, 2);
  const float x_scale = 0.25F;
  const float w_scale = 1.0F / 64;
  std::vector<float> x;
  for (const int32_t code : conv.x.values()) x.push_back(static_cast<float>(code - conv.x_zero[0]) * x_scale);
  const std::vector<int32_t> integer_bias = Codes(70, true, false, 1).values();
  const std::vector<float> bias(70, 3);
  const std::vector<float> residual(conv.sums.size(), -8);
  for (const Activation activation :
       {Activation{}, Activation{ActivationKind::Clip, -40, 50}, Activation{ActivationKind::LeakyRelu, 0.5F}}) {
    for_each_kernel([&](Dot dot, const Compute& compute) {
      std::vector<float> floats(conv.sums.size());
      std::vector<int8_t> codes(conv.sums.size());
      IntegerProduct product{.x = x.data(),
                             .x_type = ElementType::Float32,
                             .x_scale = {&x_scale, 1},
                             .integer_bias = integer_bias,
                             .scale = {&w_scale, 1},
                             .epilogue = {bias.data(), residual.data(), 0, activation},
                             .out = floats.data(),
                             .out_type = ElementType::Float32,
                             .out_scale = 2,
                             .out_zero = -7};
      conv.run(product, dot, compute);
      product.epilogue.residual = nullptr;
      product.out = codes.data();
      product.out_type = ElementType::Int8;
      conv.run(product, dot, compute);
      for (size_t i = 0; i < floats.size(); ++i) {
        const double value = static_cast<double>(conv.sums[i] + integer_bias[i % 70]) / 256 + 3;
        ASSERT_EQ(floats[i], reference_activation(activation, value - 8));
        ASSERT_EQ(codes[i], std::clamp(std::nearbyint(reference_activation(activation, value) / 2) - 7, -128.0, 127.0));
      }
    });
  }
}

TEST(Codes, ASumIsTheSameCodeOnEveryVariant) {
  std::vector<uint8_t> a(1 << 16);
  std::vector<uint8_t> b(a.size());
  for (size_t i = 0; i < a.size(); ++i) std::tie(a[i], b[i]) = std::pair(i % 256, i / 256);
  // These scales put many sums next to a tie.
  const CodeArithmetic sum{{0.03F, 7}, {0.07F, 131}, {0.1F, 90}};
  std::set<std::vector<uint8_t>> results;
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scope(variant);
    std::vector<uint8_t> out(a.size());
    combine_codes(sum, a.data(), b.data(), out.data(), std::ssize(out));
    EXPECT_EQ(out[141 * 256 + 27], 103);
    results.insert(out);
  }
  EXPECT_EQ(results.size(), 1);
}

}  // namespace
}  // namespace whimbrel::cpu
