#include "onnxruntime_api/objects/value.h"

#include "support/onnxruntime_types.h"

namespace whimbrel::ort {
namespace {

std::shared_ptr<const OrtTypeInfo> shared(OrtTypeInfo info) { return std::make_shared<OrtTypeInfo>(std::move(info)); }

// `type` is what is left of info.type, such as "map(int64,tensor(float)))". Only that text has the whole nesting.
OrtTypeInfo type_info_from(std::string_view type, const ValueInfo& info) {
  const auto after = [&](char mark) { return shared(type_info_from(type.substr(type.find(mark) + 1), info)); };
  if (type.starts_with("seq(")) return {.kind = ONNX_TYPE_SEQUENCE, .sequence = {after('(')}};
  if (type.starts_with("optional(")) return {.kind = ONNX_TYPE_OPTIONAL, .optional = {after('(')}};
  if (type.starts_with("map(")) return {.kind = ONNX_TYPE_MAP, .map = {api_type(info.key_type), after(',')}};
  if (!type.starts_with("tensor(")) return {};
  return {
      .kind = ONNX_TYPE_TENSOR,
      .tensor = {api_type(info.element_type), info.shape.value_or(std::vector<Dimension>()), info.shape.has_value()}};
}

OrtTypeInfo tensor_of_any_shape(ElementType type) { return {.kind = ONNX_TYPE_TENSOR, .tensor = {api_type(type)}}; }

}  // namespace

ElementType engine_type(int type) {
  const ElementType known = from_onnxruntime_type(type);
  if (known == ElementType::Undefined) fail(ORT_NOT_IMPLEMENTED, "{} is no element type", type);
  return known;
}

ONNXTensorElementDataType api_type(ElementType type) {
  return static_cast<ONNXTensorElementDataType>(to_onnxruntime_type(type));
}

ONNXType api_kind(ValueKind kind) {
  switch (kind) {
    case ValueKind::Tensor:
      return ONNX_TYPE_TENSOR;
    case ValueKind::Sequence:
      return ONNX_TYPE_SEQUENCE;
    case ValueKind::Map:
      return ONNX_TYPE_MAP;
    default:
      return ONNX_TYPE_UNKNOWN;
  }
}

OrtTensorTypeAndShapeInfo type_and_shape_of(const Tensor& tensor) {
  OrtTensorTypeAndShapeInfo info{.type = api_type(tensor.type()), .has_shape = true};
  info.dimensions.reserve(tensor.rank());
  for (const int64_t size : tensor.shape()) info.dimensions.push_back({size});
  return info;
}

OrtTypeInfo type_info_of(const Value& value) {
  OrtTypeInfo info{.kind = api_kind(value.kind())};
  if (value.kind() == ValueKind::Tensor) info.tensor = type_and_shape_of(value.tensor());
  if (value.kind() == ValueKind::Map)
    info.map = {api_type(value.map_keys().type()), shared(tensor_of_any_shape(value.map_values().type()))};
  if (value.kind() != ValueKind::Sequence) return info;
  // The tensors of a sequence have one type, but not one shape.
  const Value first = value.items().empty() ? Tensor() : value.items().front();
  info.sequence = {
      shared(first.kind() == ValueKind::Tensor ? tensor_of_any_shape(first.tensor().type()) : type_info_of(first))};
  return info;
}

OrtTypeInfo type_info_of(const ValueInfo& info) {
  OrtTypeInfo whole = type_info_from(info.type, info);
  whole.denotation = info.denotation;
  return whole;
}

}  // namespace whimbrel::ort
