#include "whimbrel/quantization.h"

#include <algorithm>
#include <cmath>

#include "ops/quant/parameters.h"

namespace whimbrel {
namespace {

cpu::CodeFormat checked_format(float scale, int zero_point, ElementType type) {
  if (!is_byte(type)) fail(ErrorCode::InvalidArgument, "the codes have type {}, but must be uint8 or int8", type);
  if (!std::isfinite(scale) || scale <= 0)
    fail(ErrorCode::InvalidArgument, "the scale is {}, but must be finite and positive", scale);
  const int lowest = type == ElementType::Int8 ? -128 : 0;
  if (zero_point < lowest || zero_point > lowest + 255)
    fail(ErrorCode::InvalidArgument, "the zero point is {}, but must be from {} to {}", zero_point, lowest,
         lowest + 255);
  return {scale, zero_point, type == ElementType::Int8};
}

void expect_finite(const Tensor& tensor) {
  const std::span values = tensor.values<float>();
  const auto bad = std::find_if(values.begin(), values.end(), [](float value) { return !std::isfinite(value); });
  if (bad != values.end())
    fail(ErrorCode::InvalidArgument, "value {} is {}, but must be finite", bad - values.begin(), *bad);
}

}  // namespace

Tensor quantize(const Tensor& values, float scale, int zero_point, ElementType type) {
  const cpu::CodeFormat format = checked_format(scale, zero_point, type);
  expect_finite(values);
  Tensor codes(type, values.shape());
  cpu::quantize(values.data<float>(), codes.raw_data(), values.size(), format);
  return codes;
}

Tensor dequantize(const Tensor& codes, float scale, int zero_point) {
  const cpu::CodeFormat format = checked_format(scale, zero_point, codes.type());
  Tensor values(ElementType::Float32, codes.shape());
  cpu::dequantize(codes.raw_data(), values.data<float>(), codes.size(), format);
  expect_finite(values);
  return values;
}

}  // namespace whimbrel
