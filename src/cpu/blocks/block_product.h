// Float activations times weights of 2, 4 or 8 bits that have a scale for each block of their depth.
#pragma once

#include <cstdint>
#include <span>

#include "base/memory/buffer.h"
#include "base/threads/compute.h"
#include "cpu/activation/epilogue.h"
#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

// Weight (k, n) is (code - zero) * scale. Strides count elements.
struct BlockSource {
  int64_t depth = 0;
  int64_t columns = 0;
  int bits = 4;
  int64_t block = 32;  // A multiple of 16.

  const void* codes = nullptr;
  bool is_signed = false;
  int64_t code_depth_stride = 1;
  int64_t code_column_stride = 0;

  const float* scales = nullptr;
  const float* zeros = nullptr;  // Laid out like the scales; without them, all are `zero`.
  float zero = 0;
  int64_t scale_block_stride = 1;
  int64_t scale_column_stride = 0;
  const float* column_scales = nullptr;  // A further factor, where given.
};

// Weights in their own width, in whole panels (see gemm/block.h). A row of a panel is one 32-bit word of consecutive
// codes for each column. They are immutable, so any number of threads may multiply by them.
class BlockWeights {
 public:
  // The depth is padded with weights whose activations are zero.
  static constexpr int64_t kDepthMultiple = 32;

  struct Panel {
    const uint32_t* words;
    const void* scales;  // A row for each block.
    ElementType scale_type;
    const float* zeros;  // The same, or one row for all.
    int64_t zero_step;
    int bits;
    int64_t block;
    int64_t depth;  // Padded.

    int64_t scale_bytes() const { return scale_type == ElementType::Float32 ? 4 : 2; }
  };

  explicit BlockWeights(const BlockSource& source, const Compute& compute = Compute::single());

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  Panel panel(int64_t index) const;
  // Whether the codes have 4 or 8 bits, and each less its zero point is a signed byte.
  bool centres_to_bytes() const { return centres_to_bytes_; }

 private:
  int64_t depth_;
  int64_t columns_;
  int bits_;
  int64_t block_;
  int64_t padded_depth_;
  int64_t blocks_;
  bool has_zeros_;
  Buffer words_;
  Buffer scales_;
  // A half type where that is exact.
  ElementType scale_type_ = ElementType::Float32;
  Buffer zeros_;
  bool centres_to_bytes_ = false;
};

// out[rows, weights->columns()] = epilogue(a * weights), all dense.
struct BlockProduct {
  const BlockWeights* weights;
  float* out;
  Epilogue epilogue;
};

// The weights have one depth, width of codes and block, and share one pass over `a` and one parallel loop. With
// `may_round`, activations may be rounded to 8 bits, with a scale for each 16 to 128 of them. Results are the same bit
// for bit at every thread count.
void block_gemm(const float* a, int64_t rows, std::span<const BlockProduct> products, bool may_round,
                const Compute& compute);

inline void block_gemm(const float* a, int64_t rows, const BlockWeights& weights, bool may_round, float* out,
                       const Epilogue& epilogue, const Compute& compute) {
  const BlockProduct product{&weights, out, epilogue};
  block_gemm(a, rows, {&product, 1}, may_round, compute);
}

}  // namespace whimbrel::cpu
