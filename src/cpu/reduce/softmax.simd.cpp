#include "cpu/reduce/softmax.h"

#include <algorithm>
#include <cmath>

#include "base/threads/denormals.h"
#include "cpu/elementwise/functions.h"
#include "cpu/elementwise/spans.h"
#include "cpu/move/walk.h"
#include "cpu/simd/sums.h"

WHIMBREL_SIMD_BEGIN

namespace {

// A NaN that this loses still reaches every result through the sum.
WHIMBREL_INLINE float row_maximum(const float* in, int64_t length) {
  return fold_row(in, length, -kInfinity, [](Vec a, Vec b) { return max(a, b); });
}

void log_softmax_row(const float* in, float* out, int64_t length) {
  const float top = row_maximum(in, length);
  // The ones of the maxima are summed apart, because they would swamp the logarithm of a probability near 1.
  const double ones = sum_row(in, length, [=](Vec x, int64_t) { return x == top ? splat(1) : Vec{}; });
  const double rest = sum_row(in, length, [=](Vec x, int64_t) { return x - top == 0 ? Vec{} : exp_bounded(x - top); });
  const auto shift = static_cast<float>(std::log1p(ones - 1 + rest));
  transform(in, out, length, [=](Vec x) { return x - top - shift; });
}

}  // namespace

void softmax_rows(const float* in, float* out, int64_t rows, int64_t length, bool logarithm) {
  if (logarithm) {
    for (int64_t row = 0; row < rows; ++row) log_softmax_row(in + row * length, out + row * length, length);
    return;
  }
  // Each phase waits for a sum across lanes, so short rows go through the phases several at a time.
  constexpr int64_t kMostRows = 8;
  const int64_t group = length <= 512 ? kMostRows : 1;
  for (; rows > 0; rows -= group) {
    const int64_t count = rows < group ? rows : group;
    float results[kMostRows];
    for (int64_t r = 0; r < count; ++r) results[r] = row_maximum(in + r * length, length);
    for (int64_t r = 0; r < count; ++r) {
      const auto term =
          [ top = results[r], to = out + r * length, length ](Vec x, int64_t i) __attribute__((always_inline)) {
        const Vec e = exp_bounded(x - top);
        store_up_to(to + i, e, length - i);
        return e;
      };
      results[r] = 1 / static_cast<float>(sum_row(in + r * length, length, term));
    }
    for (int64_t r = 0; r < count; ++r, in += length, out += length) {
      transform(out, out, length, [scale = results[r]](Vec e) { return e * scale; });
    }
  }
}

void softmax_columns(const float* in, float* out, int64_t columns, int64_t length, int64_t stride, bool logarithm) {
  for (int64_t left = columns; left > 0; left -= kLanes, in += kLanes, out += kLanes) {
    Vec top = splat(-kInfinity);
    for (int64_t i = 0; i < length; ++i) top = max(top, load_up_to(in + i * stride, left));
    Vec sum{};
    Vec ones{};
    for (int64_t start = 0; start < length; start += kRunLength) {
      Vec run{};
      for (int64_t i = start; i < length && i < start + kRunLength; ++i) {
        const Vec shifted = load_up_to(in + i * stride, left) - top;
        const Vec e = exp_bounded(shifted);
        store_up_to(out + i * stride, logarithm ? shifted : e, left);
        run += shifted == 0 ? Vec{} : e;
        ones += shifted == 0 ? splat(1) : Vec{};
      }
      sum += run;
    }
    const Vec last = logarithm ? log1p(ones - 1 + sum) : 1 / (ones + sum);
    for (int64_t i = 0; i < length; ++i) {
      const Vec value = load_up_to(out + i * stride, left);
      store_up_to(out + i * stride, logarithm ? value - last : value * last, left);
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(softmax_rows, void(const float*, float*, int64_t, int64_t, bool))
WHIMBREL_SIMD_DECLARE(softmax_columns, void(const float*, float*, int64_t, int64_t, int64_t, bool))

void softmax(const float* in, float* out, int64_t outer, int64_t length, int64_t inner, bool logarithm,
             const Compute& compute) {
  if (inner == 1) {
    return compute.parallel_ranges(outer, rows_per_grain(length), [&](int64_t begin, int64_t end, int) {
      const FlushDenormals flush;
      WHIMBREL_SIMD_PICK(softmax_rows)(in + begin * length, out + begin * length, end - begin, length, logarithm);
    });
  }
  constexpr int64_t kStrip = 64;
  const int64_t strips = (inner + kStrip - 1) / kStrip;
  compute.parallel_ranges(outer * strips, rows_per_grain(length * kStrip), [&](int64_t begin, int64_t end, int) {
    const FlushDenormals flush;
    const auto kernel = WHIMBREL_SIMD_PICK(softmax_columns);
    for (int64_t strip = begin; strip < end; ++strip) {
      const int64_t column = strip % strips * kStrip;
      const int64_t start = strip / strips * length * inner + column;
      kernel(in + start, out + start, std::min(kStrip, inner - column), length, inner, logarithm);
    }
  });
}

void softmax(const double* in, double* out, int64_t outer, int64_t length, int64_t inner, bool logarithm,
             const Compute& compute) {
  compute.parallel_ranges(outer * inner, rows_per_grain(length), [&](int64_t begin, int64_t end, int) {
    const Scratch<double> terms = compute.scratch<double>(length);
    const UnarySpan exponential = double_span(UnaryKind::Exp);
    for (int64_t line = begin; line < end; ++line) {
      const int64_t first = line / inner * length * inner + line % inner;
      const double* x = in + first;
      double top = -HUGE_VAL;
      for (int64_t i = 0; i < length; ++i) top = std::max(top, x[i * inner]);
      for (int64_t i = 0; i < length; ++i) terms[i] = x[i * inner] - top;
      exponential(terms.data(), terms.data(), length);
      double ones = 0;
      double rest = 0;
      for (int64_t i = 0; i < length; ++i) {
        const bool is_top = x[i * inner] - top == 0;
        ones += is_top ? 1 : 0;
        rest += is_top ? 0 : terms[i];
      }
      const double shift = logarithm ? std::log1p(ones - 1 + rest) : 0;
      for (int64_t i = 0; i < length; ++i)
        out[first + i * inner] = logarithm ? x[i * inner] - top - shift : terms[i] / (ones + rest);
    }
  });
}

}  // namespace whimbrel::cpu
#endif
