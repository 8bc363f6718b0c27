// The table of kernels that multiply rows of floats by packed weights. gemm() does the threading and the blocking for
// all of them, so a kernel only says how its weights are stored, and multiplies one block.
#pragma once

#include <cstdint>

#include "base/rounding.h"
#include "cpu/activation/epilogue.h"
#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

// Floats that need not be aligned even to 4 bytes: element (i, j) is number i * row_stride + j * column_stride.
struct MatrixSource {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// The part of the output that a kernel keeps in registers. Weights are packed in panels that are `columns` wide. The
// last panel is only as wide as it must be, rounded up to `column_multiple` with zeros.
struct TileShape {
  int64_t rows;
  int64_t columns;
  int64_t column_multiple;
};

// scale * source[depth, columns], with column j also multiplied by column_scales[j] where those are given.
struct Weights {
  MatrixSource source;
  int64_t depth;
  int64_t columns;
  float scale = 1;
  const float* column_scales = nullptr;

  Weights column_range(int64_t first, int64_t count) const {
    return {{static_cast<const char*>(source.data) + first * source.column_stride * sizeof(float), source.row_stride,
             source.column_stride},
            depth,
            count,
            scale,
            column_scales != nullptr ? column_scales + first : nullptr};
  }
};

// out[rows, columns] = epilogue(a * the packed matrix's columns from `first_column` on). `out` and the epilogue start
// at that column.
struct MatrixBlock {
  // In the kernel's activation type, and padded with zeros to `depth`.
  const void* a;
  int64_t a_stride;
  int64_t rows;
  // A multiple of the kernel's `depth_multiple`.
  int64_t depth;
  // The whole packed matrix.
  const void* panels;
  int64_t first_column;
  int64_t columns;
  // False if the columns are whole panels. True if they are whole strips: see ProductKernel::strip_columns.
  bool is_in_strips;
  float* out;
  int64_t out_stride;
  Epilogue epilogue;
  // ProductKernel::scratch_bytes() for this thread.
  void* scratch;
};

struct ProductKernel {
  // How it stores the weights, and what gemm() rounds the activations to.
  ElementType weight_type;
  ElementType activation_type;
  TileShape tile;
  // The steps of the depth that one instruction takes. Both factors are padded to a multiple.
  int64_t depth_multiple = 1;
  // If not 0, a product of one or two rows may cut its panels into strips this wide, to have work for more threads.
  int64_t strip_columns = 0;

  // Writes the panels of those columns, which take column_bytes() each. A kernel that must not round the weights
  // returns false if its type cannot hold one of them.
  bool (*pack)(const Weights& weights, void* panels);
  // The order in which it sums a result must not depend on how the product is cut into blocks.
  void (*multiply)(const MatrixBlock& block);
  // The working memory for a block of so many rows. Null for none.
  int64_t (*scratch_bytes)(int64_t rows, int64_t depth) = nullptr;

  int64_t column_bytes(int64_t depth) const { return round_up(depth, depth_multiple) * bit_width(weight_type) / 8; }
};

// The first kernel in the table for those types that the active CPU features allow, or null.
const ProductKernel* find_product_kernel(ElementType weights, ElementType activations);

// The one for float32, which every CPU has.
const ProductKernel& float_product_kernel();

// Throws ProviderUnavailable, with the reason, unless this CPU has one.
const ProductKernel& bfloat16_product_kernel();

}  // namespace whimbrel::cpu
