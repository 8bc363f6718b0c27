#include "cpu/gemm/pairs.h"

#include <algorithm>

#include "cpu/activation/activate.h"
#include "cpu/gemm/amx_product.h"

WHIMBREL_SIMD_BEGIN
namespace {

// The nearest bfloat16 numbers, in the upper half of each lane.
WHIMBREL_INLINE UintVec round_to_upper_half(Vec x) {
  const auto bits = reinterpret_cast<UintVec>(x);
  return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000U;
}

#if defined(WHIMBREL_SIMD_HAS_AMX)
using PairProduct = AmxProduct<TileDot::Pairs>;

// It takes any number of rows, since the vector instruction rounds its sums in another order.
void multiply_on_tiles(const Block& block) {
  const LeftRows& a = block.a;
  PairProduct product(block.scratch, block.rows, a.taps * a.depth);
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t tap = 0; tap < a.taps; ++tap) {
      const float* run = a.pointers != nullptr ? a.pointers[tap * a.tap_stride + row] + a.offset
                                               : a.data + tap * a.tap_stride + row * a.stride;
      product.set_left(row, tap * a.depth, run, a.depth);
    }
  }
  PairProduct::Sums sums;
  for (int64_t column = 0; column < block.columns; column += kAmxTile.columns) {
    const int64_t columns = std::min(kAmxTile.columns, block.columns - column);
    const float* panel = block.panels + column * block.panel_depth + block.first_row * round_up(columns, kLanes);
    product.begin_panel(panel, divide_up(columns, kLanes),
                        reinterpret_cast<uintptr_t>(panel) + kAmxTile.columns * block.panel_depth * sizeof(float));
    for (int64_t row = 0; row < block.rows; row += PairProduct::kRows) {
      product.multiply(row, sums);
      finish_rows(sums, std::min(PairProduct::kRows, block.rows - row), columns, block.epilogue.at(row, column),
                  block.out + row * block.out_stride + column, block.out_stride);
    }
  }
}
#endif

}  // namespace

void multiply_pairs_on_vectors(const Block& block);

void round_rows_to_pairs(const float* panel, int64_t rows, int64_t width, float* pairs) {
  for (int64_t row = 0; row < rows; row += 2, panel += 2 * width, pairs += width) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const UintVec second = row + 1 < rows ? round_to_upper_half(load(panel + width + column)) : UintVec{};
      store(pairs + column, reinterpret_cast<Vec>(round_to_upper_half(load(panel + column)) >> 16 | second));
    }
  }
}

void multiply_pair_block(const Block& block) {
#if defined(WHIMBREL_SIMD_HAS_AMX)
  if (can_use_amx()) return multiply_on_tiles(block);
#endif
  multiply_pairs_on_vectors(block);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(round_rows_to_pairs, decltype(round_rows_to_pairs))
WHIMBREL_SIMD_DECLARE(multiply_pair_block, decltype(multiply_pair_block))

void round_rows_to_pairs(const float* panel, int64_t rows, int64_t width, float* pairs) {
  WHIMBREL_SIMD_PICK(round_rows_to_pairs)(panel, rows, width, pairs);
}

void round_panels_to_pairs(const float* panels, int64_t depth, int64_t columns, float* pairs) {
  for (int64_t column = 0; column < columns; column += panel_width()) {
    round_rows_to_pairs(panels + column * depth, depth,
                        round_up(std::min(panel_width(), columns - column), vector_lanes()),
                        pairs + column * divide_up(depth, 2));
  }
}

void multiply_pair_block(const Block& block) { WHIMBREL_SIMD_PICK(multiply_pair_block)(block); }

}  // namespace whimbrel::cpu
#endif
