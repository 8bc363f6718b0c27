// Matrix products whose factors are rounded to bfloat16, to the nearest with ties to even. Sums and the epilogue are
// float32. What gemm.h says of sizes and threads holds here too.
#pragma once

#include "cpu/gemm/gemm.h"

namespace whimbrel::cpu {

struct Block;

// A PackedMatrix of half the size: each two rows of a panel are one row of pairs.
class Bfloat16Matrix {
 public:
  // It scales before it rounds. Throws ProviderUnavailable unless `has_bfloat16_products()`.
  Bfloat16Matrix(const MatrixSource& source, int64_t depth, int64_t columns, float scale = 1,
                 const float* column_scales = nullptr);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t pairs() const { return (depth_ + 1) / 2; }
  const float* panels() const { return panels_.data<float>(); }

 private:
  int64_t depth_;
  int64_t columns_;
  Buffer panels_;
};

// Throws ProviderUnavailable, with the reason, unless `has_bfloat16_products()`.
void require_bfloat16_products();

// out[rows, b.columns()] = epilogue(a * b), all dense.
void bfloat16_gemm(const float* a, int64_t rows, const Bfloat16Matrix& b, float* out, const Epilogue& epilogue,
                   const Compute& compute);

// `multiply_block` for factors that hold a pair in the place of each float.
void multiply_pair_block(const Block& block);

}  // namespace whimbrel::cpu
