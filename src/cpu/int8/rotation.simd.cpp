#include "cpu/int8/rotation.h"

#include <algorithm>
#include <bit>

#include "base/rounding.h"
#include "cpu/int8/code_writer.h"

WHIMBREL_SIMD_BEGIN
namespace {

// The butterflies between the lanes of one vector. Multiplying by 1 or -1 is exact, so `fma` rounds as a sum does.
template <int kDistance = 1>
WHIMBREL_INLINE Vec transform_lanes(Vec x) {
  const Vec signs = (lane_indices() & kDistance) != 0 ? splat(-1) : splat(1);
  x = fma(x, signs, swap_lanes<kDistance>(x, std::make_integer_sequence<int, kLanes>{}));
  if constexpr (2 * kDistance < kLanes) return transform_lanes<2 * kDistance>(x);
  return x;
}

template <int64_t kSize>
WHIMBREL_INLINE void transform_block(const float* values, const float* factors, float* out, IntVec& largest) {
  constexpr int kVectors = kSize / kLanes;
  constexpr int kStages = std::countr_zero(unsigned{kVectors});
  Vec block[kVectors];
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) block[v] = transform_lanes(load(values + v * kLanes) * load(factors + v * kLanes));
  WHIMBREL_UNROLL
  for (int stage = 0; stage < kStages; ++stage) {
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if ((v >> stage & 1) != 0) continue;
      const Vec first = block[v];
      block[v] = first + block[v | 1 << stage];
      block[v | 1 << stage] = first - block[v | 1 << stage];
    }
  }
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    store(out + v * kLanes, block[v]);
    largest = larger_magnitudes(largest, block[v]);
  }
}

}  // namespace

float rotate_to_codes(const float* values, int64_t depth, const float* factors, float* work, uint8_t* codes) {
  const int64_t padded = round_up(depth, kSmallestRotation);
  if (padded != depth) {
    std::fill(std::copy_n(values, depth, work), work + padded, 0.0F);
    values = work;
  }
  IntVec largest{};
  for (int64_t k = 0; k < padded; k += rotation_size(padded - k)) {
    if (padded - k >= kLargestRotation) {
      transform_block<kLargestRotation>(values + k, factors + k, work + k, largest);
    } else if (rotation_size(padded - k) == kSmallestRotation) {
      transform_block<kSmallestRotation>(values + k, factors + k, work + k, largest);
    } else {
      transform_block<2 * kSmallestRotation>(values + k, factors + k, work + k, largest);
    }
  }
  const SymmetricScale scale(largest);
  CodeWriter({.zero = 128}, -127, 127)
      .write_all(
          codes, padded, [&](int64_t k, int64_t /*available*/) __attribute__((always_inline)) {
            return load(work + k) * scale.inverse;
          });
  return scale.scale;
}

void add_squares(const float* values, float* sums, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec x = load_up_to(values + i, count - i);
    store_up_to(sums + i, load_up_to(sums + i, count - i) + x * x, count - i);
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(rotate_to_codes, decltype(rotate_to_codes))
WHIMBREL_SIMD_DECLARE(add_squares, decltype(add_squares))

void add_squares(const float* values, float* sums, int64_t count) {
  WHIMBREL_SIMD_PICK(add_squares)(values, sums, count);
}

float rotate_to_codes(const float* values, int64_t depth, const float* factors, float* work, uint8_t* codes) {
  return WHIMBREL_SIMD_PICK(rotate_to_codes)(values, depth, factors, work, codes);
}

}  // namespace whimbrel::cpu
#endif
