// Element-wise loops over contiguous arrays, for every element type. Each is written once, and the compiler vectorises
// it. They run on the calling thread, and an output may be one of the inputs.
#pragma once

#include "cpu/elementwise/binary.h"
#include "cpu/elementwise/unary.h"

namespace whimbrel::cpu {

using UnarySpan = void (*)(const void* in, void* out, int64_t count);
using BinarySpan = void (*)(const void* a, const void* b, void* out, int64_t count);
using SelectSpan = void (*)(const void* condition, const void* a, const void* b, void* out, int64_t count);

// The functions of one integer that are exact at any size. They wrap.
enum class IntegerFunction : uint8_t { Abs, Neg, Sign, Square, Relu, Complement };

// Each gives null for what has no vector form.
UnarySpan double_span(UnaryKind kind);
UnarySpan integer_span(IntegerFunction function, ElementType type);
BinarySpan binary_span(BinaryOp op, ElementType type);
SelectSpan select_span(size_t element_size);

// On all threads, between tensors of one type and size.
void apply(UnarySpan span, const Tensor& in, Tensor& out, const Compute& compute);

// For a tensor of float32, or of float64 where double_span() has the function.
void apply(UnaryKind kind, const Tensor& in, Tensor& out, const Compute& compute);

}  // namespace whimbrel::cpu
