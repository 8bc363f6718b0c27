// The vectorised part of binary.h.
#pragma once

#include "cpu/elementwise/binary.h"
#include "cpu/move/walk.h"

namespace whimbrel::cpu {

// Computes a block of a broadcasting walk over (out, a, b).
using BinaryKernel = void (*)(const void* a, const void* b, void* out, const WalkBlock& block);

// Null for an operation without a vector form.
BinaryKernel float_kernel(BinaryOp op);

// A block of a walk over (out, a, b, condition) for elements of four bytes.
void select_words(const uint8_t* condition, const void* a, const void* b, void* out, const WalkBlock& block);

}  // namespace whimbrel::cpu
