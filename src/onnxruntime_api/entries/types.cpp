// Descriptions of types and shapes.
#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/value.h"

namespace whimbrel::ort {
namespace {

using TensorInfo = OrtTensorTypeAndShapeInfo;

// -1, as an unsigned number, where a dimension is free.
size_t count_elements(const TensorInfo& info) {
  Shape shape;
  for (const Dimension& dimension : info.dimensions) {
    if (dimension.size < 0) return SIZE_MAX;
    shape.push_back(dimension.size);
  }
  return element_count(shape);
}

void add_tensor_info_entries(OrtApi& api) {
  ENTRY(CreateTensorTypeAndShapeInfo) = [](TensorInfo*& out) { out = new TensorInfo; };
  RELEASE_ENTRY(TensorTypeAndShapeInfo);
  ENTRY(SetTensorElementType) = [](TensorInfo& info, int type) {
    info.type = api_type(type == 0 ? ElementType::Undefined : engine_type(type));
  };
  ENTRY(SetDimensions) = [](TensorInfo& info, const int64_t* sizes, size_t rank) {
    const auto given = array_of(sizes, rank, "dimensions");
    if (std::any_of(given.begin(), given.end(), [](int64_t size) { return size < -1; }))
      fail(ORT_INVALID_ARGUMENT, "a dimension is below -1");
    info.dimensions.resize(rank);
    for (size_t i = 0; i < rank; ++i) info.dimensions[i].size = given[i];
    info.has_shape = true;
  };
  ENTRY(SetSymbolicDimensions) = [](TensorInfo& info, const char** names, size_t count) {
    const auto given = pointers_of(names, count, "names");
    info.dimensions.resize(std::max(count, info.dimensions.size()));
    for (size_t i = 0; i < info.dimensions.size(); ++i) info.dimensions[i].name = i < count ? given[i] : "";
    info.has_shape = true;
  };
  ENTRY(GetTensorElementType) = [](const TensorInfo& info, ONNXTensorElementDataType& out) { out = info.type; };
  ENTRY(TensorTypeAndShape_HasShape) = [](const TensorInfo& info) { return info.has_shape; };
  ENTRY(GetDimensionsCount) = [](const TensorInfo& info, size_t& out) { out = info.dimensions.size(); };
  ENTRY(GetDimensions) = [](const TensorInfo& info, int64_t* sizes, size_t room) {
    const auto out = array_of(sizes, std::min(room, info.dimensions.size()), "dimensions");
    for (size_t i = 0; i < out.size(); ++i) out[i] = info.dimensions[i].size;
  };
  ENTRY(GetSymbolicDimensions) = [](const TensorInfo& info, const char** names, size_t room) {
    const auto out = array_of(names, std::min(room, info.dimensions.size()), "names");
    for (size_t i = 0; i < out.size(); ++i) out[i] = info.dimensions[i].name.c_str();
  };
  ENTRY(GetTensorShapeElementCount) = [](const TensorInfo& info, size_t& out) { out = count_elements(info); };
}

}  // namespace

void add_type_entries(OrtApi& api) {
  add_tensor_info_entries(api);

  RELEASE_ENTRY(TypeInfo);
  ENTRY(GetOnnxTypeFromTypeInfo) = [](const OrtTypeInfo& info, ONNXType& out) { out = info.kind; };
  ENTRY(GetDenotationFromTypeInfo) = [](const OrtTypeInfo& info, const char*& text, size_t& length) {
    text = info.denotation.c_str();
    length = info.denotation.size();
  };
  ENTRY(CastTypeInfoToTensorInfo) = [](const OrtTypeInfo& info, const TensorInfo*& out) {
    out = info.kind == ONNX_TYPE_TENSOR ? &info.tensor : nullptr;
  };
  ENTRY(CastTypeInfoToSequenceTypeInfo) = [](const OrtTypeInfo& info, const OrtSequenceTypeInfo*& out) {
    out = info.kind == ONNX_TYPE_SEQUENCE ? &info.sequence : nullptr;
  };
  ENTRY(CastTypeInfoToMapTypeInfo) = [](const OrtTypeInfo& info, const OrtMapTypeInfo*& out) {
    out = info.kind == ONNX_TYPE_MAP ? &info.map : nullptr;
  };
  ENTRY(CastTypeInfoToOptionalTypeInfo) = [](const OrtTypeInfo& info, const OrtOptionalTypeInfo*& out) {
    out = info.kind == ONNX_TYPE_OPTIONAL ? &info.optional : nullptr;
  };
  ENTRY(GetSequenceElementType) = [](const OrtSequenceTypeInfo& info, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(*info.element);
  };
  ENTRY(GetMapKeyType) = [](const OrtMapTypeInfo& info, ONNXTensorElementDataType& out) { out = info.key; };
  ENTRY(GetMapValueType) = [](const OrtMapTypeInfo& info, OrtTypeInfo*& out) { out = new OrtTypeInfo(*info.value); };
  ENTRY(GetOptionalContainedTypeInfo) = [](const OrtOptionalTypeInfo& info, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(*info.content);
  };
  // No entry gives a caller one of these to own.
  ENTRY(ReleaseSequenceTypeInfo) = [](OrtSequenceTypeInfo*) {};
  ENTRY(ReleaseMapTypeInfo) = [](OrtMapTypeInfo*) {};
}

}  // namespace whimbrel::ort
