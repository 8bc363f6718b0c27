#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_check.h"
#include "cpu/reduce/normalize.h"
#include "cpu/reduce/pool.h"
#include "cpu/reduce/reduce.h"
#include "cpu/reduce/softmax.h"

namespace whimbrel::cpu {
namespace {

// The sums of term(x) along the middle axis, at the position of each x.
std::vector<double> line_sums(const GuardedFloats& x, int64_t length, int64_t inner, double (*term)(double)) {
  std::vector<double> sums(2 * inner);
  std::vector<double> spread(2 * length * inner);
  for (int64_t i = 0; i < spread.size(); ++i) sums[i / (length * inner) * inner + i % inner] += term(x[i]);
  for (int64_t i = 0; i < spread.size(); ++i) spread[i] = sums[i / (length * inner) * inner + i % inner];
  return spread;
}

TEST(Reduce, SoftmaxFollowsItsDefinitionAlongAnyAxis) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    std::vector<double> expected = line_sums(x, length, inner, std::exp);
    for (int64_t i = 0; i < expected.size(); ++i) expected[i] = std::exp(double{x[i]}) / expected[i];
    check(expected, 5e-7,
          [&](float* out, Compute& compute) { softmax(x.data(), out, 2, length, inner, false, compute); });
  });
}

TEST(Reduce, ReductionSumsAlongAnyAxis) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    const std::vector<double> sums = line_sums(x, length, inner, std::fabs);
    std::vector<double> expected(2 * inner);
    for (int64_t i = 0; i < expected.size(); ++i) expected[i] = sums[i / inner * length * inner + i % inner] / 3;
    check(expected, 1e-6, [&](float* out, Compute& compute) {
      reduce(Reduction::SumOfMagnitudes, x.data(), out, 2, length, inner, 3, compute);
    });
  });
}

TEST(Reduce, NormalizationSurvivesALargeMeanInEitherLayout) {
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

TEST(Reduce, MaxPoolingIgnoresThePadding) {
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

}  // namespace
}  // namespace whimbrel::cpu
