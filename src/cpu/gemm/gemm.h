// Matrix products of floats. Any size may be 0. Strides count floats. No output may overlap a factor. Results are the
// same bit for bit at every thread count.
#pragma once

#include <cstdint>
#include <span>

#include "base/memory/buffer.h"
#include "base/threads/compute.h"
#include "cpu/gemm/product_kernel.h"

namespace whimbrel::cpu {

// The right-hand factor [depth, columns], copied once into the order in which its kernel reads it. It is immutable, so
// any number of threads may multiply by it.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  explicit PackedMatrix(const Weights& weights, const Compute& compute = Compute::single(),
                        const ProductKernel& kernel = float_product_kernel());

  // For float32 arithmetic. A large matrix whose weights are all exact in float16 or bfloat16 is stored so.
  static PackedMatrix in_fewest_bytes(const Weights& weights, const Compute& compute);

  const ProductKernel& kernel() const { return *kernel_; }
  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t bytes() const { return static_cast<int64_t>(panels_.size()); }
  const void* panels() const { return panels_.data(); }

 private:
  // False if the kernel refuses a weight.
  bool pack(const Weights& weights, const Compute& compute, const ProductKernel& kernel);

  const ProductKernel* kernel_ = nullptr;
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  Buffer panels_;
};

// Calls pack(first column, columns) on ranges of whole panels that cover a matrix, on all threads.
void pack_in_parallel(int64_t depth, int64_t columns, int64_t panel_columns, const Compute& compute,
                      FunctionRef<void(int64_t, int64_t)> pack);

// out[rows, b->columns()] = epilogue(a * b)
struct Product {
  const PackedMatrix* b = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
  Epilogue epilogue = {};
};

// Multiplies a[rows, depth], whose rows are contiguous and `a_stride` apart, by a packed matrix.
void gemm(const float* a, int64_t rows, int64_t a_stride, const Product& product, Compute& compute);

// The same for several matrices of one depth and kernel (Q, K and V), in one parallel region and one pass over `a`.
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
