// Exact products of bytes on AVX2 without VNNI.
//
// Its instruction adds each two products in 16 bits and saturates, and widening that sum takes a second multiplication.
// Trained weights and real activations are mostly far from those limits, and their norms prove it, stretch by stretch
// of the depth. So each stretch takes the fastest of three steps that is certain to be exact.
#pragma once

#include "cpu/int8/integer_tiles.h"

#if defined(WHIMBREL_SIMD_AVX2)
WHIMBREL_SIMD_BEGIN

enum class ByteStep {
  Narrow,  // Sums stay in 16 bits, where they may wrap on the way to a total that fits.
  Paired,  // Each sum of two products fits, and is widened.
  Split,   // Even and odd bytes are multiplied as words.
};

alignas(32) inline constexpr int16_t kEvenBytes[16] = {255, 255, 255, 255, 255, 255, 255, 255,
                                                       255, 255, 255, 255, 255, 255, 255, 255};

WHIMBREL_INLINE __m256i as_m256(IntVec v) { return reinterpret_cast<__m256i>(v); }

// `zero` is in each byte.
WHIMBREL_INLINE RowStretch measure_stretch(const uint8_t* const (&windows)[kIntegerTileRows], int64_t offset,
                                           __m256i zero) {
  static_assert(kIntegerTileRows == 6);
  const __m256i none = _mm256_setzero_si256();
  __m256i largest = none;
  __m256i squares[kIntegerTileRows];  // Of half the distance from zero, rounded up, and negated so that 128 fits.
  WHIMBREL_UNROLL
  for (int r = 0; r < kIntegerTileRows; ++r) {
    const __m256i codes = as_m256(load_ints(windows[r] + offset));
    largest = _mm256_max_epu8(largest, codes);
    const __m256i half = _mm256_avg_epu8(_mm256_subs_epu8(codes, zero) | _mm256_subs_epu8(zero, codes), none);
    squares[r] = _mm256_maddubs_epi16(half, _mm256_sub_epi8(none, half));
  }
  // Each row's even words add up to one sum, and its odd words to another.
  __m256i pairs[3];
  WHIMBREL_UNROLL
  for (int i = 0; i < 3; ++i) {
    pairs[i] = _mm256_adds_epi16(_mm256_unpacklo_epi32(squares[2 * i], squares[2 * i + 1]),
                                 _mm256_unpackhi_epi32(squares[2 * i], squares[2 * i + 1]));
  }
  const __m256i four =
      _mm256_adds_epi16(_mm256_unpacklo_epi64(pairs[0], pairs[1]), _mm256_unpackhi_epi64(pairs[0], pairs[1]));
  const __m256i two = _mm256_adds_epi16(pairs[2], _mm256_shuffle_epi32(pairs[2], 0x4E));
  const __m256i sums =
      _mm256_adds_epi16(_mm256_permute2x128_si256(four, two, 0x20), _mm256_permute2x128_si256(four, two, 0x31));
  const __m128i lowest = _mm_min_epi16(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
  const int headroom = _mm_extract_epi16(_mm_minpos_epu16(lowest ^ _mm_set1_epi16(INT16_MIN)), 0);
  __m128i top = _mm_max_epu8(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
  top = _mm_max_epu8(top, _mm_slli_epi16(top, 8));
  const int norm = static_cast<int>(2 * __builtin_sqrtf(static_cast<float>(32768 - headroom))) + 1;
  return {.norm = static_cast<uint16_t>(headroom == 0 ? UINT16_MAX : norm),
          .largest_code = static_cast<uint16_t>(255 - (_mm_extract_epi16(_mm_minpos_epu16(~top), 0) >> 8))};
}

// Fills `stretches` for each tile in turn. A run's last stretch, if it is short, is measured with the codes before it.
inline void measure_rows(const IntegerBlock& block, int32_t zero, RowStretch* stretches) {
  const __m256i zeros = _mm256_set1_epi8(static_cast<char>(zero));
  for (int64_t row = 0; row < block.rows; row += kIntegerTileRows) {
    const uint8_t* windows[kIntegerTileRows];
    for (int64_t r = 0; r < kIntegerTileRows; ++r) windows[r] = block.windows[std::min(row + r, block.rows - 1)];
    for (const DepthRun& run : block.runs) {
      const int64_t last = round_up(run.length, 4) - kStretchBytes;
      for (int64_t done = 0; done < run.length; done += kStretchBytes)
        *stretches++ = measure_stretch(windows, run.offset + std::min(done, last), zeros);
    }
  }
}

// For each stretch and then the end: the sums, modulo 2^16, of the weights that each word has met before it.
inline void sum_lanes(std::span<const DepthRun> runs, const int8_t* panel, int64_t vectors,
                      IntVec (*before)[kIntegerVectors]) {
  for (int64_t v = 0; v < vectors; ++v) {
    const int8_t* step = panel + v * sizeof(IntVec);
    __m256i sums = _mm256_setzero_si256();
    int64_t stretch = 0;
    before[0][v] = IntVec{};
    for (const DepthRun& run : runs) {
      for (int64_t done = 0; done < run.length; done += kStretchBytes) {
        for (int64_t left = std::min(kStretchBytes, run.length - done); left > 0;
             left -= 4, step += vectors * sizeof(IntVec))
          sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(_mm256_set1_epi8(1), as_m256(load_ints(step))));
        before[++stretch][v] = reinterpret_cast<IntVec>(sums);
      }
    }
  }
}

template <ByteStep kStep, int kRows, int kVectors>
WHIMBREL_INLINE void byte_step(IntVec (&sums)[kRows][kVectors], const uint8_t* const (&windows)[kRows], int64_t offset,
                               const int8_t* panel) {
  if constexpr (kStep == ByteStep::Paired) return dot_step<Dot::Bytes, false>(sums, windows, offset, panel);
  WHIMBREL_UNROLL
  for (int odd = 0; odd < (kStep == ByteStep::Split ? 2 : 1); ++odd) {
    IntVec weights[kVectors];
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const __m256i bytes = as_m256(load_ints(panel + v * sizeof(IntVec)));
      weights[v] = reinterpret_cast<IntVec>(
          kStep == ByteStep::Narrow ? bytes : _mm256_srai_epi16(odd != 0 ? bytes : _mm256_slli_epi16(bytes, 8), 8));
    }
    WHIMBREL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      IntVec codes;
      asm volatile("vpbroadcastd %1, %0"
                   : "=x"(codes)
                   : "m"(*reinterpret_cast<const uint8_t(*)[4]>(windows[r] + offset)));
      if constexpr (kStep == ByteStep::Split) {
        if (odd == 0) asm volatile("vpand %1, %0, %0" : "+x"(codes) : "m"(kEvenBytes));
        accumulate_words(sums[r], odd != 0 ? reinterpret_cast<IntVec>(_mm256_srli_epi16(as_m256(codes), 8)) : codes,
                         weights);
      } else if constexpr (kVectors == 2) {
        IntVec first = sums[r][0];
        IntVec second = sums[r][1];
        IntVec products;
        asm volatile("vpmaddubsw %4, %2, %3\n\tvpmaddubsw %5, %2, %2\n\tvpaddw %3, %0, %0\n\tvpaddw %2, %1, %1"
                     : "+x"(first), "+x"(second), "+&x"(codes), "=&x"(products)
                     : "x"(weights[0]), "x"(weights[1]));
        sums[r][0] = first;
        sums[r][1] = second;
      } else {
        sums[r][0] = reinterpret_cast<IntVec>(
            _mm256_add_epi16(as_m256(sums[r][0]), _mm256_maddubs_epi16(as_m256(codes), as_m256(weights[0]))));
      }
    }
  }
}

// Adds the products of the codes from `offset` to `end` to the tile's sums. Narrow sums begin at `start`.
template <ByteStep kStep, int kRows, int kVectors>
WHIMBREL_INLINE void multiply_stretches(IntegerTile& tile, int64_t offset, int64_t end, const int8_t* panel,
                                        const IntVec* start = nullptr) {
  constexpr int64_t kStepBytes = kVectors * sizeof(IntVec);
  IntVec sums[kRows][kVectors];
  const uint8_t* windows[kRows];
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    windows[r] = tile.windows[r];
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = kStep == ByteStep::Narrow ? start[v] : tile.sums[r][v];
  }
  for (; offset + 4 < end; offset += 8, panel += 2 * kStepBytes) {
    tile.prefetcher.fetch();
    byte_step<kStep>(sums, windows, offset, panel);
    byte_step<kStep>(sums, windows, offset + 4, panel + kStepBytes);
  }
  if (offset < end) byte_step<kStep>(sums, windows, offset, panel);
  WHIMBREL_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    IntVec& total = tile.sums[i / kVectors][i % kVectors];
    const IntVec part = sums[i / kVectors][i % kVectors];
    total = kStep != ByteStep::Narrow
                ? part
                : wrapping_add(total, reinterpret_cast<IntVec>(_mm256_madd_epi16(as_m256(part), _mm256_set1_epi16(1))));
  }
}

template <int kRows, int kVectors>
const int8_t* multiply_bounded_tile(IntegerTile& tile) {
  // The sum of a word's weights over this many stretches fits 16 bits.
  constexpr int64_t kMostNarrow = 15;
  WHIMBREL_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) tile.sums[i / kVectors][i % kVectors] = tile.start[i % kVectors];
  const TileBounds& bounds = tile.bounds;
  const bool one_sign = bounds.zero == 0;
  const auto pairs_fit = [&](int64_t i) { return bounds.rows[i].largest_code <= bounds.weights[i].safe_code; };
  // By Cauchy and Schwarz. Without a zero point it bounds the sums of two products too.
  const auto largest_sum = [&](int64_t i) -> int32_t {
    return one_sign || pairs_fit(i) ? bounds.rows[i].norm * bounds.weights[i].norms[one_sign ? 1 : 0] : INT16_MAX + 1;
  };
  // The end of the stretches from `i` on whose sums together fit 16 bits.
  const auto end_of_narrow = [&](int64_t i, int64_t limit) __attribute__((always_inline)) {
    for (int32_t room = INT16_MAX; i < limit; ++i) {
      room -= largest_sum(i);
      if (room < 0) break;
    }
    return i;
  };
  // The end of the stretches from `i` on that need the same 32-bit form as that one.
  const auto end_of_wide = [&](int64_t i, int64_t limit, bool paired) __attribute__((always_inline)) {
    for (++i; i < limit; ++i) {
      if (pairs_fit(i) != paired || (bounds.may_be_narrow && largest_sum(i) <= INT16_MAX)) break;
    }
    return i;
  };
  const int8_t* panel = tile.panel;
  IntVec shifted[kVectors] = {};  // What narrow sums lack, as they are those of the codes less their zero point.
  int64_t next = 0;
  for (const DepthRun& run : tile.runs) {
    const int64_t run_end = run.offset + round_up(run.length, 4);
    const int64_t last = next + divide_up(run.length, kStretchBytes);
    for (int64_t offset = run.offset; next < last;) {
      const int64_t first = next;
      // The cheapest form that is exact for the next stretch takes as many stretches as it can.
      if (bounds.may_be_narrow) next = end_of_narrow(first, std::min(last, first + kMostNarrow));
      const bool narrow = next > first;
      const bool paired = !narrow && pairs_fit(first);
      if (!narrow) next = end_of_wide(first, last, paired);
      const int64_t end = std::min(run_end, offset + (next - first) * kStretchBytes);
      if (narrow) {
        IntVec start[kVectors] = {};
        WHIMBREL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          if (one_sign) continue;
          const __m256i zeros = _mm256_set1_epi16(static_cast<int16_t>(bounds.zero));
          const __m256i negated =
              _mm256_sub_epi16(as_m256(bounds.lane_sums[first][v]), as_m256(bounds.lane_sums[next][v]));
          start[v] = reinterpret_cast<IntVec>(_mm256_mullo_epi16(negated, zeros));
          shifted[v] -= reinterpret_cast<IntVec>(_mm256_madd_epi16(negated, zeros));
        }
        multiply_stretches<ByteStep::Narrow, kRows, kVectors>(tile, offset, end, panel, start);
      } else if (paired) {
        multiply_stretches<ByteStep::Paired, kRows, kVectors>(tile, offset, end, panel);
      } else {
        multiply_stretches<ByteStep::Split, kRows, kVectors>(tile, offset, end, panel);
      }
      panel += (end - offset) * kVectors * kLanes;
      offset = end;
    }
  }
  WHIMBREL_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) {
    IntVec& total = tile.sums[i / kVectors][i % kVectors];
    if (!one_sign) total = wrapping_add(total, shifted[i % kVectors]);
  }
  return panel;
}

inline TileFunction pick_bounded_tile(int64_t rows, int64_t vectors) {
  if (vectors == 1) return multiply_bounded_tile<kIntegerTileRows, 1>;
  if (rows <= 2) return rows == 1 ? multiply_bounded_tile<1, 2> : multiply_bounded_tile<2, 2>;
  return rows <= 4 ? multiply_bounded_tile<4, 2> : multiply_bounded_tile<kIntegerTileRows, 2>;
}

WHIMBREL_SIMD_END
#endif
