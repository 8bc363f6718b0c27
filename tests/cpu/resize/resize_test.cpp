#include "cpu/resize/resize.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

void check_axis(int64_t size, int64_t taps, int64_t inner) {
  constexpr int64_t kOuter = 2;
  constexpr int64_t kLength = 41;
  SCOPED_TRACE(testing::Message() << size << " positions, " << taps << " taps, " << inner << " inner");
  const GuardedFloats in(random_floats(kOuter * kLength * inner, 1));
  const GuardedFloats weights(random_floats(taps * size, 2));
  std::vector<int32_t> sources(taps * size);
  std::vector<double> expected(kOuter * size * inner);
  for (int64_t at = 0; at < taps * size; ++at) {
    sources[at] = static_cast<int32_t>(std::min(at % size * kLength / size + at / size, kLength - 1));
    for (int64_t line = 0; line < kOuter; ++line) {
      for (int64_t i = 0; i < inner; ++i)
        expected[(line * size + at % size) * inner + i] += weights[at] * in[(line * kLength + sources[at]) * inner + i];
    }
  }
  check_kernel(std::vector<float>(expected.size()), expected, 1e-6, [&](float* out, Compute& compute) {
    interpolate_axis<float>(in.data(), out, kOuter, kLength, inner, {size, taps, sources.data(), weights.data(), true},
                            compute);
  });
}

TEST(Resize, AnAxisShrinksOrGrowsAsItsTableSays) {
  for (const int64_t size : {19, 100}) {
    for (const int64_t taps : {2, 4}) {
      for (const int64_t inner : {1, 21}) check_axis(size, taps, inner);
    }
  }
}

}  // namespace
}  // namespace whimbrel::cpu
