// FP32 matrix products. Any size may be 0. Strides count floats. No output may overlap a factor. Results are the same
// bit for bit at every thread count.
#pragma once

#include <cstdint>
#include <span>

#include "base/buffer.h"
#include "base/compute.h"
#include "cpu/epilogue.h"

namespace whimbrel::cpu {

// Floats that need not be aligned even to 4 bytes: element (i, j) is number i * row_stride + j * column_stride.
struct MatrixSource {
  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// The right-hand factor [depth, columns], copied once into the order in which the kernels read it. It is immutable, so
// any number of threads may multiply by it.
class PackedMatrix {
 public:
  PackedMatrix() = default;

  // Packs scale * source, with column j also multiplied by column_scales[j] where those are given.
  PackedMatrix(const MatrixSource& source, int64_t depth, int64_t columns, float scale = 1,
               const float* column_scales = nullptr);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t bytes() const;
  const float* panels() const;

 private:
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  Buffer panels_;
};

// out[rows, b->columns()] = epilogue(a * b)
struct Product {
  const PackedMatrix* b = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
  Epilogue epilogue = {};
};

// Multiplies a[rows, depth], whose rows are contiguous and `a_stride` apart, by a packed matrix.
void gemm(const float* a, int64_t rows, int64_t a_stride, const Product& product, Compute& compute);

// The same for several matrices of one depth (Q, K and V), in one parallel region and one pass over `a`.
void gemm(const float* a, int64_t rows, int64_t a_stride, std::span<const Product> products, Compute& compute);

// One factor of a batched product. Matrix i starts at data + offsets[i], or at data + i * batch_stride where `offsets`
// is empty; a repeated offset, or a stride of 0, broadcasts.
struct MatrixBatch {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  int64_t batch_stride = 0;
  std::span<const int64_t> offsets = {};
};

// out[i] = epilogue(alpha * a[i] * b[i]) for factors that are both known only at run time.
struct BatchedProduct {
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixBatch a = {};  // [rows, depth]
  MatrixBatch b = {};  // [depth, columns]
  float alpha = 1;
  float* out = nullptr;    // Dense [batches, rows, columns].
  Epilogue epilogue = {};  // The residual has batches * rows rows.
};

void batched_gemm(const BatchedProduct& product, Compute& compute);

}  // namespace whimbrel::cpu
