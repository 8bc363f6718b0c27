// Sums whose error does not grow with their length.
#pragma once

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

// Terms that one single-precision lane adds before its sum moves on to a wider or separate total.
inline constexpr int64_t kRunLength = 64;

// The sum of term(vector, index) over a row. The term of a last, partial vector sees zeros in its spare lanes, and
// those of its result are left out.
template <class Term>
WHIMBREL_INLINE double sum_row(const float* x, int64_t count, Term term) {
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = count - i < 4 * kLanes * kRunLength ? count : i + 4 * kLanes * kRunLength;
    Vec sums[4] = {};
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      WHIMBREL_UNROLL
      for (int j = 0; j < 4; ++j) sums[j] += term(load(x + i + j * kLanes), i + j * kLanes);
    }
    for (; i + kLanes <= end; i += kLanes) sums[0] += term(load(x + i), i);
    if (i < end) sums[1] += first_lanes(end - i) ? term(load_partial(x + i, end - i), i) : Vec{};
    total += reduce_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    i = end;
  }
  return total;
}

// Folds a row with an associative `combine`, for which `identity` changes nothing.
template <class Combine>
WHIMBREL_INLINE float fold_row(const float* x, int64_t count, float identity, Combine combine) {
  Vec parts[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    WHIMBREL_UNROLL
    for (int j = 0; j < 4; ++j) parts[j] = combine(parts[j], load(x + i + j * kLanes));
  }
  for (; i + kLanes <= count; i += kLanes) parts[0] = combine(parts[0], load(x + i));
  if (i < count) parts[1] = combine(parts[1], load_partial(x + i, count - i, identity));
  return fold_lanes(combine(combine(parts[0], parts[1]), combine(parts[2], parts[3])), combine)[0];
}

// Unlike `max` and `min`, these keep a NaN of either operand.
WHIMBREL_INLINE Vec max_or_nan(Vec a, Vec b) { return a != a ? a : max(a, b); }
WHIMBREL_INLINE Vec min_or_nan(Vec a, Vec b) { return a != a ? a : min(a, b); }

WHIMBREL_SIMD_END
