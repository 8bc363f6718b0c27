// The part of binary.h that is tuned for float32.
#pragma once

#include "cpu/elementwise/binary.h"
#include "cpu/move/walk.h"

namespace whimbrel::cpu {

// Computes a block of a broadcasting walk over (out, a, b).
using BinaryKernel = void (*)(const void* a, const void* b, void* out, const WalkBlock& block);

// For arithmetic on long rows of float32, where a broadcast value stays in a register. Null for other operations.
BinaryKernel float_kernel(BinaryOp op);

}  // namespace whimbrel::cpu
