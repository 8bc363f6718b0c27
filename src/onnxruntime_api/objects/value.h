// Values, and the descriptions of their types.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "onnxruntime_api/objects/memory.h"
#include "whimbrel/value.h"
#include "whimbrel/value_info.h"

struct OrtValue {
  whimbrel::Value value;
  // What the caller said of the memory that it gave.
  std::optional<OrtMemoryInfo> memory = std::nullopt;
};

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  // Empty for an unknown rank, as for a scalar.
  std::vector<whimbrel::Dimension> dimensions = {};
  bool has_shape = false;
};

// These three are parts of an OrtTypeInfo, which owns them.
struct OrtSequenceTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};
struct OrtMapTypeInfo {
  ONNXTensorElementDataType key = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::shared_ptr<const OrtTypeInfo> value;
};
struct OrtOptionalTypeInfo {
  std::shared_ptr<const OrtTypeInfo> content;
};

struct OrtTypeInfo {
  // It says which of the parts counts.
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  OrtTensorTypeAndShapeInfo tensor = {};
  OrtSequenceTypeInfo sequence = {};
  OrtMapTypeInfo map = {};
  OrtOptionalTypeInfo optional = {};
  std::string denotation = {};
};

namespace whimbrel::ort {

// Throws for a number that names no type.
ElementType engine_type(int type);
ONNXTensorElementDataType api_type(ElementType type);
ONNXType api_kind(ValueKind kind);

OrtTensorTypeAndShapeInfo type_and_shape_of(const Tensor& tensor);
OrtTypeInfo type_info_of(const Value& value);
OrtTypeInfo type_info_of(const ValueInfo& info);

}  // namespace whimbrel::ort
