// The single-threaded pieces under every matrix product, convolution and attention.
//
// A packed matrix is a run of panels, each `panel_width()` columns wide and stored row after row. The last panel is
// only as wide as it must be, in whole vectors, and is padded with zeros.
#pragma once

#include <cstdint>

#include "cpu/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/simd/variant.h"

namespace whimbrel::cpu {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return divide_up(value, multiple) * multiple; }

// 6x2 accumulators and their operands fill 15 of 16 registers, and 6x4 fill 29 of the 32 of AVX-512, or all of NEON's.
inline constexpr int64_t kTileRows = 6;

inline int64_t vector_lanes() { return lanes_of(active_variant()); }
inline int64_t panel_width() { return vector_lanes() * tile_vectors_of(active_variant()); }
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
};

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

  // For panels that are in cache already: other memory, to fetch behind the arithmetic in their place.
  const float* upcoming = nullptr;
  int64_t upcoming_floats = 0;
};

// The order in which a result is summed depends on `a.taps` and `a.depth` alone.
void multiply_block(const Block& block);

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
};

inline constexpr int64_t kUnpackedRowLimit = 3;

void multiply_unpacked(const UnpackedBlock& block);

}  // namespace whimbrel::cpu
