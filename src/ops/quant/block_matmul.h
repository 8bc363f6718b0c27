#pragma once

#include <cstdint>

namespace whimbrel {

// Float activations times narrow weights. Its inputs are a, the codes, those of FusedEpilogue, the scales and the zero
// points; its attributes are those of com.microsoft's MatMulNBits, and "layout".
constexpr const char* kBlockMatMul = "whimbrel.BlockMatMul";

enum class BlockLayout : int64_t {
  Bytes,         // As MatMulNBits has them.
  DepthFirst,    // The inputs of a DequantizeLinear of a matrix [K, N],
  ColumnsFirst,  // or of one [N, K].
};

}  // namespace whimbrel
