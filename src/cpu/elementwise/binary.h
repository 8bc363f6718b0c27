#pragma once

#include <cstdint>

#include "base/threads/compute.h"
#include "cpu/move/walk.h"
#include "whimbrel/tensor.h"

namespace whimbrel::cpu {

// Integers wrap, and dividing one by zero is InvalidArgument. Min and Max keep a NaN.
enum class BinaryOp : uint8_t {
  Add,
  Sub,
  Mul,
  Div,
  Min,
  Max,
  PRelu,
  Pow,
  Mod,   // With the sign of the divisor.
  Fmod,  // With the sign of the dividend.
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  // These give bool.
  Equal,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
};

constexpr bool is_comparison(BinaryOp op) { return op >= BinaryOp::Equal; }

// `a` and `b` have one type, and are broadcast to the shape of `out`, which may be either of them.
void binary(BinaryOp op, const Tensor& a, const Tensor& b, Tensor& out, const Compute& compute);

// The same along a walk over (out, a, b) with any steps, but for Greater and GreaterOrEqual.
void binary(BinaryOp op, ElementType type, const void* a, const void* b, void* out, const Walk& walk,
            const Compute& compute);

// out = condition ? a : b, with the same broadcasting, for any type of whole bytes.
void select(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out, const Compute& compute);

}  // namespace whimbrel::cpu
