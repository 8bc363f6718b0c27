#pragma once

#include <cstdint>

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

}  // namespace whimbrel
