#include "cpu/conv/conv.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>

#include "base/platform/cpu_info.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

struct Case {
  ConvSpec spec;
  Spatial input;
  Spatial pads = {0, 0, 0};
  Spatial end_pads = {0, 0, 0};
  int64_t batch = 2;
};

int64_t volume(const Spatial& s) { return s[0] * s[1] * s[2]; }

Spatial coordinates(int64_t index, const Spatial& s) {
  return {index / s[2] / s[1] % s[0], index / s[2] % s[1], index % s[2]};
}

ConvShape shape_of(const Case& c) {
  ConvShape shape{c.batch, c.input, {}, c.pads};
  for (int i = 0; i < 3; ++i) {
    const int64_t reach = (c.spec.kernel[i] - 1) * c.spec.dilations[i] + 1;
    const int64_t pads = c.pads[i] + c.end_pads[i];
    shape.output[i] = c.spec.transposed ? (c.input[i] - 1) * c.spec.strides[i] + reach - pads
                                        : (c.input[i] + pads - reach) / c.spec.strides[i] + 1;
  }
  return shape;
}

// The input pixel that a tap brings to an output pixel, or -1.
int64_t source_pixel(const ConvSpec& spec, const ConvShape& shape, int64_t pixel, int64_t tap) {
  const Spatial at = coordinates(pixel, shape.output);
  const Spatial t = coordinates(tap, spec.kernel);
  int64_t source = pixel / volume(shape.output);
  for (int i = 0; i < 3; ++i) {
    const int64_t shift = t[i] * spec.dilations[i] - shape.pads[i];
    if (spec.transposed && (at[i] - shift) % spec.strides[i] != 0) return -1;
    const int64_t x = spec.transposed ? (at[i] - shift) / spec.strides[i] : at[i] * spec.strides[i] + shift;
    if (x < 0 || x >= shape.input[i]) return -1;
    source = source * shape.input[i] + x;
  }
  return source;
}

std::vector<double> naive_sums(const ConvSpec& spec, const ConvShape& shape, const float* in, const float* weights) {
  const int64_t taps = volume(spec.kernel);
  const int64_t ins = spec.in_channels / spec.groups;
  const int64_t outs = spec.out_channels / spec.groups;
  std::vector<double> sums(shape.batch * volume(shape.output) * spec.out_channels);
  for (int64_t pixel = 0; pixel < shape.batch * volume(shape.output); ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = source_pixel(spec, shape, pixel, tap);
      for (int64_t m = 0; m < spec.out_channels && source >= 0; ++m) {
        const float* x = in + source * spec.in_channels + m / outs * ins;
        const float* w = weights + (spec.transposed ? m / outs * ins * outs + m % outs : m * ins) * taps + tap;
        const int64_t step = spec.transposed ? outs * taps : taps;
        double sum = 0;
        for (int64_t c = 0; c < ins; ++c) sum += static_cast<double>(x[c]) * w[c * step];
        sums[pixel * spec.out_channels + m] += sum;
      }
    }
  }
  return sums;
}

// An empty `method` admits any but Winograd.
void check_convolutions(const std::string& method, const std::vector<Case>& cases) {
  const bool winograd = method == "winograd";
  for (int index = 0; index < cases.size(); ++index) {
    SCOPED_TRACE(testing::Message() << "case " << index);
    ConvSpec spec = cases[index].spec;
    spec.allow_winograd = winograd;
    const ConvShape shape = shape_of(cases[index]);
    const int64_t channels = spec.out_channels;
    const GuardedFloats in(random_floats(shape.batch * volume(shape.input) * spec.in_channels, 1));
    const auto weights = random_floats(channels * spec.in_channels / spec.groups * volume(spec.kernel), 2);
    const std::vector<char> weight_bytes = misaligned(weights);
    const GuardedFloats scales(random_floats(channels, 3));
    const bool scaled = index % 4 != 0;
    EpilogueCase finish(index, shape.batch * volume(shape.output), channels, channels);
    std::vector<double> expected = naive_sums(spec, shape, in.data(), weights.data());
    for (int64_t i = 0; i < expected.size(); ++i) {
      expected[i] = finish.apply(expected[i] * (scaled ? scales[i % channels] : 1), i / channels, i % channels);
    }
    check_kernel(
        finish.initial(), expected, winograd ? 1.5e-5 : 3e-6,
        [&](float* out, Compute& compute) {
          const PackedConv conv(spec, weight_bytes.data() + 1, scaled ? scales.data() : nullptr, compute);
          EXPECT_TRUE(method.empty() || conv.method() == method) << conv.method();
          conv.run(shape, in.data(), out, finish.epilogue(out), compute);
        },
        finish.magnitude());
  }
}

constexpr Spatial kOnes{1, 1, 1};
constexpr Spatial k3x3{1, 3, 3};
constexpr Spatial kPad1{0, 1, 1};

TEST(Conv, PointwiseMatchesANaiveLoop) {
  check_convolutions("pointwise", {{{5, 7}, {1, 3, 4}},
                                   {{24, 70}, {1, 20, 21}},
                                   {{16, 33, 1, kOnes, {1, 2, 2}}, {1, 9, 8}},
                                   {{12, 18, 3}, {1, 5, 5}},
                                   {{6, 4}, {1, 3, 3}, kPad1, {0, 2, 0}},
                                   {{40, 1}, {1, 1, 21}},
                                   {{1100, 20, 1, kOnes, {1, 1, 2}}, {1, 1, 15}},
                                   {{0, 4}, {1, 2, 2}},
                                   {{4, 4}, {1, 2, 2}, {}, {}, 0},
                                   {{9, 20, 1, kOnes, kOnes, kOnes, true}, {1, 11, 10}}});
}

TEST(Conv, DirectMatchesANaiveLoop) {
  check_convolutions("direct", {{{3, 20, 1, {1, 7, 7}, {1, 2, 2}}, {1, 23, 30}, {0, 3, 3}, {0, 3, 3}},
                                {{40, 17, 1, k3x3}, {1, 9, 11}, kPad1, kPad1},
                                {{150, 20, 1, k3x3, kOnes, {1, 12, 18}}, {1, 16, 25}, {0, 12, 18}, {0, 12, 18}},
                                {{8, 65, 1, k3x3, {1, 2, 3}, {1, 2, 2}}, {1, 14, 17}, {0, 0, 3}, {0, 2, 1}},
                                {{12, 54, 3, {1, 2, 3}}, {1, 12, 16}, kPad1},
                                {{5, 6, 1, {3, 2, 3}, {2, 1, 1}, {1, 2, 1}}, {6, 5, 7}, {1, 0, 1}, {2, 1, 0}},
                                {{35, 1, 1, {1, 1, 7}}, {1, 1, 300}, {0, 0, 3}, {0, 0, 3}},
                                {{36, 4, 2, k3x3}, {1, 6, 6}, kPad1, kPad1},
                                {{1, 33, 1, {1, 1, 10}, {1, 1, 5}}, {1, 1, 400}},
                                {{200, 24, 1, k3x3}, {1, 5, 4}, kPad1, kPad1},
                                {{2, 3, 1, {1, 5, 5}}, {1, 2, 2}, {0, 7, 7}, {0, 6, 6}},
                                {{4, 4, 1, k3x3}, {1, 8, 8}, {0, -1, -2}},
                                {{2, 40, 2, k3x3}, {1, 5, 5}},
                                {{1, 5, 1, {1, 1, 1100}, {1, 1, 300}}, {1, 1, 3000}, {0, 0, 550}}});
}

TEST(Conv, TransposedMatchesANaiveLoop) {
  check_convolutions("direct", {{{20, 17, 1, {1, 1, 16}, {1, 1, 8}, kOnes, true}, {1, 1, 130}, {0, 0, 4}, {0, 0, 4}},
                                {{6, 9, 1, k3x3, {1, 2, 2}, kOnes, true}, {1, 5, 6}, kPad1},
                                {{6, 10, 2, {1, 2, 2}, {1, 3, 4}, kOnes, true}, {1, 4, 3}, {}, {0, -2, -1}},
                                {{4, 5, 1, {1, 3, 4}, {1, 2, 4}, {1, 3, 6}, true}, {1, 4, 5}, {0, 2, 5}},
                                {{3, 4, 1, {2, 3, 2}, {2, 1, 2}, kOnes, true}, {3, 4, 3}, {1, 0, -1}},
                                {{22, 1, 1, {1, 1, 20}, {1, 1, 5}, kOnes, true}, {1, 1, 40}},
                                {{7, 8, 1, k3x3, kOnes, kOnes, true}, {1, 4, 4}, kPad1, kPad1},
                                {{34, 4, 2, {1, 1, 4}, {1, 1, 2}, kOnes, true}, {1, 1, 9}}});
}

TEST(Conv, ATransposedOneThatOutgrowsTheCacheMatchesANaiveLoop) {
  const auto floats = static_cast<int64_t>(cache_sizes().l2) / 2;
  check_convolutions("direct", {{{4, 3, 1, {1, 1, 5}, {1, 1, 4}, kOnes, true}, {1, 1, floats / 15}, {0, 0, 1}},
                                {{2, 2, 1, {1, 3, 2}, {1, 2, 2}, kOnes, true}, {1, floats / 900, 101}, {0, 1, 0}}});
}

TEST(Conv, DepthwiseMatchesANaiveLoop) {
  std::vector<Case> cases = {{{19, 19, 19, k3x3, kOnes, {1, 2, 3}}, {1, 9, 21}, {0, 2, 3}, {0, 2, 3}},
                             {{5, 15, 5, k3x3}, {1, 6, 10}, kPad1, kPad1},
                             {{18, 18, 18, {1, 1, 31}}, {1, 1, 90}, {0, 0, 15}, {0, 0, 15}},
                             {{8, 8, 8, {3, 3, 3}}, {4, 5, 6}, kOnes, kOnes},
                             {{17, 17, 17, {1, 1, 3}, {1, 1, 2}, kOnes, true}, {1, 1, 23}, {0, 0, 1}},
                             {{6, 12, 6, {1, 4, 2}, {1, 2, 3}, kOnes, true}, {1, 5, 11}, kPad1, kPad1},
                             {{48, 48, 48, k3x3}, {1, 30, 30}, kPad1, kPad1}};
  for (const int64_t size : {1, 2, 3, 5, 7}) {
    for (const int64_t stride : {1, 2, 3}) {
      const Spatial pads{0, size / 2, size / 2};
      cases.push_back({{35, 35, 35, {1, size, size}, {1, stride, stride}}, {1, 7, 25 * stride}, pads, pads});
      cases.push_back({{3, 3, 3, {1, size, size}, {1, stride, stride}}, {1, 7, 7}});
    }
  }
  check_convolutions("depthwise", cases);
}

TEST(Conv, WinogradMatchesANaiveLoop) {
  const auto spec = [](int64_t in, int64_t out, Spatial kernel, Spatial dilations, Spatial expected) {
    return ConvSpec{in, out, 1, kernel, kOnes, dilations, false, true, 100, expected};
  };
  constexpr Spatial kImage{1, 64, 64};
  constexpr Spatial kSignal{1, 1, 6000};
  std::vector<Case> cases = {{spec(17, 70, k3x3, kOnes, kImage), {1, 9, 10}, kPad1, kPad1},
                             {spec(16, 17, k3x3, kOnes, kImage), {1, 43, 41}, kPad1, kPad1},
                             {spec(32, 32, k3x3, {1, 2, 3}, kImage), {1, 13, 14}, {0, 2, 0}, {0, 1, 4}},
                             {spec(32, 32, k3x3, kOnes, kImage), {1, 3, 3}},
                             {spec(24, 32, k3x3, kOnes, kImage), {3, 5, 6}, kOnes, kOnes},
                             {spec(70, 130, k3x3, kOnes, {1, 2, 2}), {1, 5, 3}, kPad1, kPad1},
                             {spec(33, 32, {1, 1, 7}, kOnes, kImage), {1, 4, 17}, {0, 1, 3}, {0, 0, 3}},
                             {spec(33, 32, {1, 7, 1}, kOnes, kImage), {1, 17, 4}, {0, 3, 1}, {0, 3, 0}},
                             {spec(24, 20, {1, 11, 1}, {1, 2, 3}, kImage), {2, 40, 3}, {1, 9, 0}, {0, 10, 1}},
                             {spec(40, 48, {1, 5, 1}, kOnes, {1, 500, 1}), {1, 300, 1}},
                             {spec(18, 20, {1, 1, 11}, {1, 1, 3}, kSignal), {1, 1, 700}, {0, 0, 15}, {0, 0, 15}}};
  for (const int64_t taps : {3, 4, 5, 6, 7, 9, 11, 16}) {
    for (const int64_t dilation : {1, 5}) {
      const Spatial pads{0, 0, taps / 2 * dilation};
      cases.push_back({spec(41, 48, {1, 1, taps}, {1, 1, dilation}, kSignal), {1, 1, 37}, pads, pads});
    }
  }
  check_convolutions("winograd", cases);
}

TEST(Conv, RandomGeometriesMatchANaiveLoop) {
  std::mt19937 engine(7);
  const auto pick = [&](int64_t low, int64_t high) { return low + static_cast<int64_t>(engine() % (high - low + 1)); };
  std::vector<Case> cases;
  while (cases.size() < 150) {
    Case c{{}, kOnes};
    c.spec.groups = pick(0, 1) == 0 ? 1 : pick(2, 5);
    c.spec.in_channels = c.spec.groups * (pick(0, 2) == 0 ? 1 : pick(2, 40 / c.spec.groups));
    c.spec.out_channels = c.spec.groups * (pick(0, 2) == 0 ? 1 : pick(2, 40 / c.spec.groups));
    c.spec.transposed = pick(0, 2) == 0;
    for (int64_t axis = pick(0, 2); axis < 3; ++axis) {
      c.spec.kernel[axis] = pick(1, 2 + axis);
      c.spec.strides[axis] = std::max<int64_t>(pick(0, 3), 1);
      c.spec.dilations[axis] = std::max<int64_t>(pick(0, 3), 1);
      c.input[axis] = pick(1, 3 + axis * axis * 3);
      c.pads[axis] = pick(-1, 3);
      c.end_pads[axis] = pick(-1, 3);
    }
    const Spatial output = shape_of(c).output;
    if (*std::min_element(output.begin(), output.end()) > 0 && volume(output) < 400) cases.push_back(c);
  }
  check_convolutions("", cases);
}

TEST(Conv, AWideLayerOfA1DModelGrowsByOnlyAThird) {
  const ConvSpec spec{512, 512, 1, {1, 1, 3}, kOnes, kOnes, false, true, 100, {1, 1, 6000}};
  const std::vector<float> weights = random_floats(int64_t{512} * 512 * 3, 1);
  EXPECT_EQ(PackedConv(spec, weights.data()).bytes(), weights.size() * sizeof(float) / 3 * 4);
  check_convolutions("winograd", {{spec, {1, 1, 9}, {0, 0, 1}, {0, 0, 1}}});
}

TEST(Conv, WinogradIsNotChosenWhereItsLargerWeightsCostMoreThanItSaves) {
  const ConvSpec spec{.in_channels = 64, .out_channels = 64, .kernel = k3x3, .expected_output = kOnes};
  EXPECT_STREQ(PackedConv(spec, random_floats(int64_t{64} * 64 * 9, 1).data()).method(), "direct");
}

}  // namespace
}  // namespace whimbrel::cpu
