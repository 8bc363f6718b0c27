// Multiplies a block of rows by one panel after another on AMX. Integer and bfloat16 products share it, since to both a
// factor is words of 32 bits.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cpu/gemm/amx_tiles.h"
#include "cpu/simd/prefetch.h"

#if defined(WHIMBREL_SIMD_HAS_AMX)
WHIMBREL_SIMD_BEGIN

template <TileDot kDot>
class AmxProduct {
 public:
  // Two tiles of each factor, and four of sums, fill the registers.
  static constexpr int64_t kRows = 2 * kAmxSide;
  static constexpr int64_t kVectors = kAmxTile.columns / kAmxSide;
  using Sums = std::conditional_t<kDot == TileDot::Bytes, IntVec, Vec>[kRows][kVectors];

  // `scratch` has amx_scratch_bytes(), for the left factor as whole tiles: a tile's rows must be evenly spaced, which a
  // convolution's are not, and must not reach past the depth.
  AmxProduct(void* scratch, int64_t rows, int64_t words)
      : left_(static_cast<char*>(scratch)), rows_(rows), words_(words), steps_(divide_up(words, kAmxSide)) {
    for (int64_t row = 0; row < rows && words % kAmxSide != 0; ++row)
      std::memset(left_at(row, steps_ - 1), 0, kRowBytes);
    for (int64_t row = rows; row % kAmxSide != 0; ++row) {
      for (int64_t step = 0; step < steps_; ++step) std::memset(left_at(row, step), 0, kRowBytes);
    }
  }

  // Copies `count` words of a row, which go from word `first` on.
  WHIMBREL_INLINE void set_left(int64_t row, int64_t first, const void* words, int64_t count) {
    const auto* from = static_cast<const char*>(words);
    while (count > 0) {
      const int64_t taken = std::min(count, kAmxSide - first % kAmxSide);
      store_up_to(reinterpret_cast<float*>(left_at(row, first / kAmxSide)) + first % kAmxSide, load_up_to(from, taken),
                  taken);
      from += 4 * taken;
      first += taken;
      count -= taken;
    }
  }

  // `next` is fetched meanwhile, and is taken to be as large.
  void begin_panel(const void* panel, int64_t vectors, uintptr_t next) {
    panel_ = static_cast<const char*>(panel);
    vectors_ = vectors;
    const int64_t stride = vectors * kRowBytes;
    if (const int64_t rest = words_ % kAmxSide; rest != 0) {
      std::memset(last_step_, 0, kAmxSide * stride);
      std::memcpy(last_step_, panel_ + (words_ - rest) * stride, rest * stride);
    }
    prefetcher_ = {words_ * stride, divide_up(rows_, kRows) * divide_up(vectors, 2) * steps_ * kFetchesInStep};
    prefetcher_.aim(next);
  }

  // Up to kRows rows from `row` on, which is a multiple of that.
  void multiply(int64_t row, Sums& sums) {
    const bool is_tall = rows_ - row > kAmxSide;
    for (int64_t vector = 0; vector < vectors_; vector += 2) {
      if (vector + 1 < vectors_) {
        is_tall ? multiply<true, true>(row, vector, sums) : multiply<false, true>(row, vector, sums);
      } else {
        is_tall ? multiply<true, false>(row, vector, sums) : multiply<false, false>(row, vector, sums);
      }
    }
  }

 private:
  static constexpr int64_t kRowBytes = 4 * kAmxSide;
  static constexpr int kFetchesInStep = 2;

  char* left_at(int64_t row, int64_t step) const {
    return left_ + ((row / kAmxSide * steps_ + step) * kAmxSide + row % kAmxSide) * kRowBytes;
  }

  // Registers 0 to 3 hold the sums, 4 and 5 the left factor, and 6 and 7 the weights.
  template <bool kTall, bool kWide>
  void multiply(int64_t row, int64_t vector, Sums& sums) {
    const int64_t stride = vectors_ * kRowBytes;
    const int64_t whole_steps = words_ / kAmxSide;
    const int64_t steps = steps_;
    const char* left = left_at(row, 0);
    const char* panel = panel_;
    Prefetcher<4> prefetcher = prefetcher_;
    tiles_.zero<0>();
    tiles_.zero<1>();
    tiles_.zero<2>();
    tiles_.zero<3>();
    for (int64_t step = 0; step < steps; ++step, left += kAmxSide * kRowBytes) {
      const char* right = (step < whole_steps ? panel + step * kAmxSide * stride : last_step_) + vector * kRowBytes;
      tiles_.load<4>(left, kRowBytes);
      tiles_.load<6>(right, stride);
      tiles_.dot<kDot, 0, 4, 6>();
      if constexpr (kWide) {
        tiles_.load<7>(right + kRowBytes, stride);
        tiles_.dot<kDot, 1, 4, 7>();
      }
      if constexpr (kTall) {
        tiles_.load<5>(left + steps * kAmxSide * kRowBytes, kRowBytes);
        tiles_.dot<kDot, 2, 5, 6>();
      }
      if constexpr (kTall && kWide) tiles_.dot<kDot, 3, 5, 7>();
      for (int i = 0; i < kFetchesInStep; ++i) prefetcher.fetch();
    }
    prefetcher_ = prefetcher;
    tiles_.store<0>(&sums[0][vector], sizeof sums[0]);
    if constexpr (kWide) tiles_.store<1>(&sums[0][vector + 1], sizeof sums[0]);
    if constexpr (kTall) tiles_.store<2>(&sums[kAmxSide][vector], sizeof sums[0]);
    if constexpr (kTall && kWide) tiles_.store<3>(&sums[kAmxSide][vector + 1], sizeof sums[0]);
  }

  Tiles tiles_;
  // The panel's rows past its last whole tile, and zeros.
  alignas(kRowBytes) char last_step_[kAmxSide * kVectors * kRowBytes];
  char* left_;
  int64_t rows_;
  int64_t words_;
  int64_t steps_;
  const char* panel_ = nullptr;
  int64_t vectors_ = 0;
  Prefetcher<4> prefetcher_{};
};

WHIMBREL_SIMD_END
#endif
