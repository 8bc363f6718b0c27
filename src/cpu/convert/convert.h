#pragma once

#include <cstdint>

#include "base/threads/compute.h"
#include "cpu/convert/small_float.h"
#include "whimbrel/tensor.h"

namespace whimbrel::cpu {

// Converts `count` elements as ONNX's Cast does, between any two types but the complex ones. Integers wrap, and floats
// become integers by truncation. A string that is no number is InvalidArgument. The arrays do not overlap.
void convert(const void* source, ElementType from, void* target, ElementType to, int64_t count, const Compute& compute,
             Rounding rounding = {});

// The same on the calling thread, for a few elements of types that are not complex.
void convert_serially(const void* source, ElementType from, void* target, ElementType to, int64_t count);

// Converts floats to float16 or bfloat16, and tells whether they all kept their value. It stops soon after the first
// that does not.
bool narrow_exactly(const float* floats, uint16_t* halves, ElementType type, int64_t count);

// Between tensors of one size.
inline void convert(const Tensor& source, Tensor& target, const Compute& compute, Rounding rounding = {}) {
  convert(source.raw_data(), source.type(), target.raw_data(), target.type(), source.size(), compute, rounding);
}

}  // namespace whimbrel::cpu
