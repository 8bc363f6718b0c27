// ONNX Runtime numbers element types as ONNX does, except for three narrow ones.
#pragma once

#include "whimbrel/element_type.h"

namespace whimbrel {

inline constexpr int kOrtUInt2 = 24;
inline constexpr int kOrtInt2 = 25;
inline constexpr int kOrtFloat8E8M0 = 26;

// Undefined for a number that ONNX Runtime does not use.
constexpr ElementType from_onnxruntime_type(int number) {
  if (number == kOrtUInt2) return ElementType::UInt2;
  if (number == kOrtInt2) return ElementType::Int2;
  if (number == kOrtFloat8E8M0) return ElementType::Float8E8M0;
  return number > 0 && number < kOrtUInt2 ? static_cast<ElementType>(number) : ElementType::Undefined;
}

// 0 for a type that ONNX Runtime lacks.
constexpr int to_onnxruntime_type(ElementType type) {
  if (type == ElementType::UInt2) return kOrtUInt2;
  if (type == ElementType::Int2) return kOrtInt2;
  if (type == ElementType::Float8E8M0) return kOrtFloat8E8M0;
  return static_cast<int>(type) < kOrtUInt2 ? static_cast<int>(type) : 0;
}

}  // namespace whimbrel
