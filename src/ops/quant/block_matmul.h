#pragma once

#include <cstdint>
#include <vector>

#include "cpu/blocks/block_product.h"
#include "model/graph/constant.h"

namespace whimbrel {

// Float activations times narrow weights. Its inputs are a, the codes, those of FusedEpilogue, the scales and the zero
// points; its attributes are those of com.microsoft's MatMulNBits, and "layout".
constexpr const char* kBlockMatMul = "whimbrel.BlockMatMul";

// Several of those on one left factor, without residuals. Each member has kBlockMemberInputs inputs after `a`: codes,
// bias, scale, scales and zero points. Its "N" and its activation have its number as a suffix, and the other attributes
// are shared.
constexpr const char* kBlockMatMulGroup = "whimbrel.BlockMatMulGroup";
constexpr int kBlockMemberInputs = 5;

enum class BlockLayout : int64_t {
  Bytes,         // As MatMulNBits has them.
  DepthFirst,    // The inputs of a DequantizeLinear of a matrix [K, N],
  ColumnsFirst,  // or of one [N, K].
};

// The sizes and the layout of one matrix of weights.
struct BlockFormat {
  int64_t blocks() const { return (depth + block - 1) / block; }
  int64_t zero_bytes() const { return (blocks() * bits + 7) / 8; }
  // Whether the constants have their sizes. A node in a subgraph is prepared even if its shape rule has failed.
  bool fits(const Constant& codes, const Constant& scales, const Constant* zeros) const;
  // All that a packing of the codes depends on, for its key.
  std::vector<int64_t> identity(const Constant& scales, const Constant* zeros) const;
  // Calls `use` with the weights in terms that no longer depend on the layout.
  void describe(const void* codes, ElementType type, const Tensor& scales, const Tensor* zeros,
                FunctionRef<void(cpu::BlockSource)> use) const;

  int64_t depth;
  int64_t columns;
  int64_t bits;
  int64_t block;
  BlockLayout layout;
};

struct BlockMatMulSpec {
  enum Input { kCodes = 1, kScales = 5, kZeros, kInputs };

  BlockFormat format;
  cpu::Activation activation;
};

}  // namespace whimbrel
