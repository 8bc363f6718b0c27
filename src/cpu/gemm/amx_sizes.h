#pragma once

#include "cpu/gemm/product_kernel.h"

namespace whimbrel::cpu {

// An AMX tile has this many rows, each of as many 32-bit words. A word is four bytes or two bfloat16 numbers.
inline constexpr int64_t kAmxSide = 16;

// The panels are those of AVX-512, whose tiles can so take over for a few rows.
inline constexpr TileShape kAmxTile{.rows = kAmxSide, .columns = 4 * kAmxSide, .column_multiple = kAmxSide};

// For the copy of a left factor whose depth is so many words.
constexpr int64_t amx_scratch_bytes(int64_t rows, int64_t words) {
  return round_up(rows, kAmxSide) * round_up(words, kAmxSide) * 4;
}

}  // namespace whimbrel::cpu
