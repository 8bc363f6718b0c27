// The single-threaded float32 pieces under every matrix product, convolution and attention.
//
// A packed matrix is a run of panels, each `panel_width()` columns wide and stored row after row. The last panel is
// only as wide as it must be, in whole vectors, and is padded with zeros.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/activation/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/simd/variant.h"

namespace whimbrel::cpu {

// 6x2 accumulators and their operands fill 15 of 16 registers, and 6x4 fill 29 of the 32 of AVX-512, or all of NEON's.
constexpr TileShape float_tile_of(Variant variant) {
  return {.rows = 6,
          .columns = int64_t{lanes_of(variant)} * tile_vectors_of(variant),
          .column_multiple = lanes_of(variant)};
}

inline TileShape float_tile() { return float_tile_of(active_variant()); }
inline int64_t vector_lanes() { return float_tile().column_multiple; }
inline int64_t panel_width() { return float_tile().columns; }
inline int64_t packed_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, vector_lanes()); }

// The most rows of a panel that one pass takes: that piece and the next must stay in L2 beside the left factor.
int64_t depth_limit();

struct Packing {
  MatrixSource source = {};
  int64_t depth = 0;
  int64_t columns = 0;
  float scale = 1;
  const float* column_scales = nullptr;
  int64_t taps = 1;  // Source row c * taps + t becomes row t * (depth / taps) + c: filters go channels-last.

  float* panels = nullptr;
  int64_t panel_depth = 0;  // The rows of the whole packed matrix, of which these are `depth` from `first_row` on.
  int64_t first_row = 0;
};

void pack_panels(const Packing& packing);

// Copies scale * source into contiguous rows that lie `out_stride` apart.
void copy_scaled(const MatrixSource& source, int64_t rows, int64_t columns, float scale, float* out,
                 int64_t out_stride);

// The left factor. Each row is `taps` runs of `depth` floats; a plain matrix has one run.
struct LeftRows {
  const float* data = nullptr;  // Run t of row r is at data + t * tap_stride + r * stride,
  int64_t stride = 0;
  const float* const* pointers = nullptr;  // or, where these are given, at pointers[t * tap_stride + r] + offset.
  int64_t tap_stride = 0;
  int64_t offset = 0;
  int64_t taps = 1;
  int64_t depth = 0;
  // If set, a run that all rows of a tile have at this address is zeros, and is skipped.
  const float* zeros = nullptr;
};

// One cache line of each row of a panel.
inline constexpr int64_t kStripColumns = 16;

// out[rows, columns] = epilogue(a * b), where b is a range of whole panels, or one that ends with the matrix.
struct Block {
  LeftRows a = {};
  int64_t rows = 0;
  int64_t columns = 0;

  const float* panels = nullptr;
  int64_t panel_depth = 0;  // As in `Packing`.
  int64_t first_row = 0;

  float* out = nullptr;
  int64_t out_stride = 0;
  Epilogue epilogue = {};

  // If set, the kernel prefetches this memory and not the next panel. For callers whose panels are already cached.
  const float* upcoming = nullptr;
  int64_t upcoming_floats = 0;

  // For one or two rows, where a vector has kStripColumns lanes: `panels` points at so many columns of a full panel.
  bool is_strip = false;

  // Working memory, for the products that say so.
  void* scratch = nullptr;
};

// The order in which a result is summed depends on `a.taps` and `a.depth` alone.
void multiply_block(const Block& block);

// The same, bit for bit, for panels of float16 or bfloat16. The scratch holds depth_limit() rows of a panel as floats.
void multiply_half_block(const Block& block, ElementType type);

// The same for a column or two, where a panel would be mostly padding: it runs its vectors along the depth instead.
// Here `panels` holds each column in turn, as `panel_depth` floats.
void multiply_narrow(const Block& block);

// The part of a block that starts at (row, column); the column is the first of a panel.
Block sub_block(const Block& block, int64_t row, int64_t rows, int64_t column, int64_t columns);

// out[rows, columns] = a[rows, depth] * b[depth, columns], with b read where it lies: for so few rows that packing
// would cost more than the product. One of b's strides must be 1.
struct UnpackedBlock {
  const float* a = nullptr;
  int64_t a_stride = 0;
  const float* b = nullptr;
  int64_t b_row_stride = 0;
  int64_t b_column_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulate = false;  // Adds to `out`.
  // It is prefetched meanwhile.
  std::span<const float> upcoming = {};
};

inline constexpr int64_t kUnpackedRowLimit = 3;

void multiply_unpacked(const UnpackedBlock& block);

}  // namespace whimbrel::cpu
