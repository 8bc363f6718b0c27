#pragma once

#include "whimbrel/export.h"
#include "whimbrel/tensor.h"

namespace whimbrel {

/// The codes of float32 values, as ONNX's QuantizeLinear gives them: round(value / scale) + zero_point, with ties to
/// even, limited to the range of `type`, which is UInt8 or Int8.
/// Throws InvalidArgument for a value that is not finite, a scale that is not positive, or a zero point out of range.
WHIMBREL_API Tensor quantize(const Tensor& values, float scale, int zero_point = 0,
                             ElementType type = ElementType::UInt8);

/// (code - zero_point) * scale as float32, for UInt8 or Int8 codes. It refuses the same scales and zero points, and a
/// result that is not finite.
WHIMBREL_API Tensor dequantize(const Tensor& codes, float scale, int zero_point = 0);

}  // namespace whimbrel
