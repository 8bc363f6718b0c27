#pragma once

#include "cpu/int8/lanes.h"

WHIMBREL_SIMD_BEGIN

// Follows the bits of the largest magnitudes, by which a NaN is larger than any number.
WHIMBREL_INLINE IntVec larger_magnitudes(IntVec largest, Vec values) {
  const IntVec magnitudes = as_int(abs(values));
  return magnitudes > largest ? magnitudes : largest;
}

// For codes from -127 to 127, from what larger_magnitudes() found.
struct SymmetricScale {
  WHIMBREL_INLINE explicit SymmetricScale(IntVec largest) {
    // Below it, the inverse would overflow.
    constexpr float kLeastTop = 1e-35F;
    const float top = fold_lanes(as_float(largest), [](Vec a, Vec b) { return as_int(a) > as_int(b) ? a : b; })[0];
    scale = top / 127 + 0 * top;
    inverse = top > kLeastTop ? 127 / top : 0;
  }

  // NaN unless all values are finite.
  float scale;
  float inverse;
};

// Stores values that are in units of codes and lack the zero point: bounded, rounded and narrowed. The bounds must lie
// within the format. NaN gives the lower.
class CodeWriter {
 public:
  // Narrowing this many vectors together takes half the instructions.
  static constexpr int kGroup = tile_vectors_of(kVariant);

  WHIMBREL_INLINE CodeWriter(CodeFormat format, float low, float high)
      : low_(splat(low < high ? low : high)), high_(splat(high)), zero_(format.unsigned_zero()), flip_(format.flip()) {}

  WHIMBREL_INLINE void write(uint8_t* to, Vec values, int64_t available) const {
    store_narrow(to, round_to_int(min(max(values, low_), high_), zero_) ^ flip_, available);
  }

  WHIMBREL_INLINE void write(uint8_t* to, const Vec (&values)[kGroup]) const {
    // On x86, NaN and all that is too low convert to INT32_MIN, which the packing saturates to the code 0.
    [[maybe_unused]] const auto lowest = static_cast<char>(round_to_int(low_, zero_)[0]);
#if defined(WHIMBREL_SIMD_AVX512)
    const auto words = [&](int i) __attribute__((always_inline)) {
      return _mm512_adds_epi16(_mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xFFFF, min(high_, values[i])),
                                                  _mm512_maskz_cvtps_epi32(0xFFFF, min(high_, values[i + 1]))),
                               _mm512_set1_epi16(static_cast<int16_t>(zero_)));
    };
    const auto bytes =
        reinterpret_cast<IntVec>(_mm512_max_epu8(_mm512_packus_epi16(words(0), words(2)), _mm512_set1_epi8(lowest)) ^
                                 _mm512_set1_epi8(static_cast<char>(flip_)));
    store_ints(to, __builtin_shufflevector(bytes, bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#elif defined(WHIMBREL_SIMD_AVX2)
    const __m256i words = _mm256_adds_epi16(
        _mm256_packs_epi32(_mm256_cvtps_epi32(min(high_, values[0])), _mm256_cvtps_epi32(min(high_, values[1]))),
        _mm256_set1_epi16(static_cast<int16_t>(zero_)));
    const __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_shuffle_epi32(_mm_max_epu8(bytes, _mm_set1_epi8(lowest)), 0b11'01'10'00) ^
                         _mm_set1_epi8(static_cast<char>(flip_)));
#else
    WHIMBREL_UNROLL
    for (int i = 0; i < kGroup; ++i) write(to + i * kLanes, values[i], kLanes);
#endif
  }

  // Writes value(index, available) for each vector of `count` codes.
  template <typename Value>
  WHIMBREL_INLINE void write_all(uint8_t* to, int64_t count, Value value) const {
    int64_t i = 0;
    for (; i + kGroup * kLanes <= count; i += kGroup * kLanes) {
      Vec values[kGroup];
      WHIMBREL_UNROLL
      for (int v = 0; v < kGroup; ++v) values[v] = value(i + v * kLanes, kLanes);
      write(to + i, values);
    }
    for (; i < count; i += kLanes) write(to + i, value(i, count - i), count - i);
  }

 private:
  Vec low_;
  Vec high_;
  int32_t zero_;
  int32_t flip_;
};

WHIMBREL_SIMD_END
