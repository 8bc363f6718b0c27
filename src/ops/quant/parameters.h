#pragma once

#include <string_view>

#include "cpu/int8/codes.h"
#include "ops/operator.h"

// Scales and zero points. One of the wrong type or shape is InvalidModel.
namespace whimbrel {

inline bool is_byte(ElementType type) { return type == ElementType::UInt8 || type == ElementType::Int8; }

// Whether a shape may hold just one value.
bool may_be_single(const Dims& shape);
bool may_equal(const Dims& a, const Dims& b);

// These pass an omitted input. `what` names it, as in "the input's scale".
void expect_type(const Inference& io, int index, ElementType type, std::string_view what);
// Half precision passes too: it is widened before a run.
void expect_floats(const Inference& io, int index, std::string_view what);
void expect_single(const Inference& io, int index, std::string_view what);
// One value, or else one of the two shapes.
void expect_single_or(const Inference& io, int index, const Dims& shape, const Dims& other_shape,
                      std::string_view what);

// The format of a range that spans all the values.
cpu::CodeFormat dynamic_format(const float* values, int64_t count, const Compute& compute);

// cpu::quantize and cpu::dequantize of whole tensors, on the run's threads.
void quantize_tensor(const Tensor& values, Tensor& codes, cpu::CodeFormat format, const Compute& compute);
void dequantize_tensor(const Tensor& codes, Tensor& values, cpu::CodeFormat format, const Compute& compute);

}  // namespace whimbrel
