// Tensors, strings, sequences and maps.
#include <cstring>

#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/environment.h"
#include "onnxruntime_api/objects/value.h"

namespace whimbrel::ort {
namespace {

Shape shape_from(const int64_t* sizes, size_t rank) {
  const auto given = array_of(sizes, rank, "dimensions");
  return {given.begin(), given.end()};
}

Tensor view_of(void* data, size_t bytes, const Shape& shape, int type) {
  const ElementType element = engine_type(type);
  if (element == ElementType::String) fail(ORT_INVALID_ARGUMENT, "strings cannot be in the caller's memory");
  if (const size_t needed = bytes_of(element, shape); bytes < needed) {
    fail(ORT_INVALID_ARGUMENT, "{}{} takes {} bytes, but the buffer has {}", to_string(element), to_string(shape),
         needed, bytes);
  } else if (data == nullptr && needed > 0) {
    fail(ORT_INVALID_ARGUMENT, "the data is null");
  }
  return Tensor::view(element, shape, data);
}

// These fail with ONNX Runtime's code for a value of the wrong kind.
template <class Handle>
auto& tensor_in(Handle& handle, OrtErrorCode code = ORT_FAIL) {
  if (handle.value.kind() != ValueKind::Tensor)
    fail(code, "the value must be a tensor, but is of the kind {}", to_string(handle.value.kind()));
  return handle.value.tensor();
}

template <class Handle>
auto strings_in(Handle& handle, OrtErrorCode code = ORT_FAIL) {
  auto& tensor = tensor_in(handle, code);
  if (tensor.type() != ElementType::String)
    fail(code, "the tensor must hold strings, but holds {}", to_string(tensor.type()));
  return tensor.template values<std::string>();
}

template <class Handle>
auto& string_at(Handle& handle, size_t index) {
  const auto strings = strings_in(handle);
  return item_at(strings, index, "string");
}

size_t total_length(std::span<const std::string> strings) {
  size_t length = 0;
  for (const std::string& text : strings) length += text.size();
  return length;
}

void* element_at(Tensor& tensor, std::span<const int64_t> place) {
  if (tensor.type() == ElementType::String || bit_width(tensor.type()) < 8)
    fail(ORT_INVALID_ARGUMENT, "an element of {} has no address of its own", to_string(tensor.type()));
  if (place.size() != tensor.rank())
    fail(ORT_INVALID_ARGUMENT, "there are {} indices for the shape {}", place.size(), to_string(tensor.shape()));
  int64_t offset = 0;
  for (size_t axis = 0; axis < place.size(); ++axis) {
    if (place[axis] < 0 || place[axis] >= tensor.shape()[axis])
      fail(ORT_INVALID_ARGUMENT, "index {} is outside axis {} of {}", place[axis], axis, to_string(tensor.shape()));
    offset = offset * tensor.shape()[axis] + place[axis];
  }
  return static_cast<std::byte*>(tensor.raw_data()) + offset * (bit_width(tensor.type()) / 8);
}

// As in ONNX Runtime, a sequence shares its tensors with the values that it was made from, and a map has copies.
Value sequence_of(std::span<const OrtValue* const> parts) {
  if (parts.empty()) fail(ORT_FAIL, "a sequence needs at least one value");
  std::vector<Value> items;
  for (const OrtValue* part : parts) {
    const Value& first = parts.front()->value;
    const Value& item = items.emplace_back(part->value);
    if (item.kind() != ValueKind::Tensor && item.kind() != ValueKind::Map)
      fail(ORT_FAIL, "a sequence holds tensors or maps, but item {} is of the kind {}", items.size() - 1,
           to_string(item.kind()));
    if (item.kind() != first.kind() ||
        (item.kind() == ValueKind::Tensor && item.tensor().type() != first.tensor().type()))
      fail(ORT_FAIL, "item {} has another type than the first", items.size() - 1);
  }
  return Value::sequence(std::move(items));
}

Value map_of(std::span<const OrtValue* const> parts) {
  if (parts.size() != 2) fail(ORT_FAIL, "a map is made of 2 tensors, and not of {}", parts.size());
  const Tensor& keys = tensor_in(*parts[0]);
  const Tensor& values = tensor_in(*parts[1]);
  if (keys.type() != ElementType::Int64 && keys.type() != ElementType::String)
    fail(ORT_FAIL, "the keys are {}, but must be int64 or strings", to_string(keys.type()));
  if (keys.rank() > 1 || values.rank() > 1 || keys.size() != values.size())
    fail(ORT_FAIL, "the keys are {} and the values {}, but must be lists of one length", to_string(keys.shape()),
         to_string(values.shape()));
  return Value::map(keys.clone().reshaped({keys.size()}), values.clone().reshaped({values.size()}));
}

size_t count_parts(const Value& value) {
  if (value.kind() == ValueKind::Map) return 2;
  if (value.kind() == ValueKind::Sequence) return value.items().size();
  fail(ORT_FAIL, "the value must be a sequence or a map, but is of the kind {}", to_string(value.kind()));
}

Value copy_of_part(const Value& whole, int index, OrtAllocator& allocator) {
  if (const size_t count = count_parts(whole); index < 0 || index >= count)
    fail(ORT_FAIL, "there is no part {}, as there are {}", index, count);
  if (whole.kind() == ValueKind::Map) return copy_tensor(allocator, index == 0 ? whole.map_keys() : whole.map_values());
  const Value& item = whole.items()[index];
  return item.kind() == ValueKind::Tensor ? Value(copy_tensor(allocator, item.tensor())) : item;
}

void add_creating_entries(OrtApi& api) {
  ENTRY(CreateTensorAsOrtValue) = [](OrtAllocator& allocator, const int64_t* sizes, size_t rank, int type,
                                     OrtValue*& out) {
    out = new OrtValue{allocate_tensor(allocator, engine_type(type), shape_from(sizes, rank))};
  };
  ENTRY(CreateTensorWithDataAsOrtValue) = [](const OrtMemoryInfo& memory, void* data, size_t bytes,
                                             const int64_t* sizes, size_t rank, int type, OrtValue*& out) {
    expect_on_host(memory);
    out = new OrtValue{view_of(data, bytes, shape_from(sizes, rank), type), memory};
  };
  ENTRY(CreateTensorWithDataAndDeleterAsOrtValue) = [](OrtAllocator& deleter, void* data, size_t bytes,
                                                       const int64_t* sizes, size_t rank, int type, OrtValue*& out) {
    // The data stays the caller's if it is refused.
    const Tensor view = view_of(data, bytes, shape_from(sizes, rank), type);
    out =
        new OrtValue{Tensor::view(view.type(), view.shape(), data, std::shared_ptr<void>(data, FreeThrough{&deleter}))};
  };
  ENTRY(CreateValue) = [](const OrtValue* const* parts, size_t count, int kind, OrtValue*& out) {
    if (kind != ONNX_TYPE_SEQUENCE && kind != ONNX_TYPE_MAP) fail(ORT_FAIL, "it makes only sequences and maps");
    out = new OrtValue{(kind == ONNX_TYPE_MAP ? map_of : sequence_of)(pointers_of(parts, count, "values"))};
  };
  RELEASE_ENTRY(Value);
}

void add_string_entries(OrtApi& api) {
  ENTRY(FillStringTensor) = [](OrtValue& value, const char* const* texts, size_t count) {
    const auto strings = strings_in(value);
    if (count != strings.size())
      fail(ORT_INVALID_ARGUMENT, "the tensor has {} strings, and not {}", strings.size(), count);
    const auto given = pointers_of(texts, count, "strings");
    std::copy(given.begin(), given.end(), strings.begin());
  };
  ENTRY(FillStringTensorElement) = [](OrtValue& value, const std::string& text, size_t index) {
    string_at(value, index) = text;
  };
  ENTRY(GetResizedStringTensorElementBuffer) = [](OrtValue& value, size_t index, size_t length, char*& out) {
    std::string& text = string_at(value, index);
    text.resize(length);
    out = text.data();
  };
  ENTRY(GetStringTensorDataLength) = [](const OrtValue& value, size_t& out) { out = total_length(strings_in(value)); };
  ENTRY(GetStringTensorContent) = [](const OrtValue& value, void* bytes, size_t room, size_t* offsets, size_t count) {
    const auto strings = strings_in(value);
    if (count != strings.size()) fail(ORT_FAIL, "there are {} offsets for {} strings", count, strings.size());
    const size_t length = total_length(strings);
    if (room < length) fail(ORT_FAIL, "the buffer has {} bytes, but the strings take {}", room, length);
    const auto out = array_of(static_cast<char*>(bytes), length, "bytes");
    size_t offset = 0;
    size_t index = 0;
    for (size_t& start : array_of(offsets, count, "offsets")) {
      start = offset;
      offset += strings[index++].copy(out.data() + offset, length - offset);
    }
  };
  ENTRY(GetStringTensorElementLength) = [](const OrtValue& value, size_t index, size_t& out) {
    out = string_at(value, index).size();
  };
  ENTRY(GetStringTensorElement) = [](const OrtValue& value, size_t room, size_t index, void* bytes) {
    const std::string& text = string_at(value, index);
    if (room < text.size()) fail(ORT_FAIL, "the buffer has {} bytes, but the string takes {}", room, text.size());
    text.copy(array_of(static_cast<char*>(bytes), text.size(), "bytes").data(), text.size());
  };
}

}  // namespace

void add_value_entries(OrtApi& api) {
  add_creating_entries(api);
  add_string_entries(api);

  ENTRY(HasValue) = [](const OrtValue& value, int& out) { out = value.value.kind() != ValueKind::None; };
  ENTRY(IsTensor) = [](const OrtValue& value, int& out) { out = value.value.kind() == ValueKind::Tensor; };
  ENTRY(IsSparseTensor) = [](const OrtValue&, int& out) { out = 0; };
  ENTRY(GetValueType) = [](const OrtValue& value, ONNXType& out) { out = api_kind(value.value.kind()); };
  ENTRY(GetTypeInfo) = [](const OrtValue& value, OrtTypeInfo*& out) {
    out = value.value.kind() != ValueKind::None ? new OrtTypeInfo(type_info_of(value.value)) : nullptr;
  };
  ENTRY(GetValueCount) = [](const OrtValue& value, size_t& out) { out = count_parts(value.value); };
  ENTRY(GetValue) = [](const OrtValue& value, int index, OrtAllocator& allocator, OrtValue*& out) {
    out = new OrtValue{copy_of_part(value.value, index, allocator)};
  };

  ENTRY(GetTensorTypeAndShape) = [](const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
    out = new OrtTensorTypeAndShapeInfo(type_and_shape_of(tensor_in(value)));
  };
  ENTRY(GetTensorElementTypeAndShapeDataReference) = [](const OrtValue& value, ONNXTensorElementDataType& type,
                                                        const int64_t*& sizes, size_t& rank) {
    const Tensor& tensor = tensor_in(value, ORT_INVALID_ARGUMENT);
    type = api_type(tensor.type());
    rank = tensor.rank();
    sizes = rank > 0 ? tensor.shape().data() : nullptr;
  };
  ENTRY(GetTensorMutableData) = [](OrtValue& value, void*& out) { out = tensor_in(value).raw_data(); };
  ENTRY(GetTensorData) = [](const OrtValue& value, const void*& out) { out = tensor_in(value).raw_data(); };
  ENTRY(GetTensorSizeInBytes) = [](const OrtValue& value, size_t& out) {
    const Tensor& tensor = tensor_in(value, ORT_INVALID_ARGUMENT);
    if (tensor.type() == ElementType::String) fail(ORT_INVALID_ARGUMENT, "a tensor of strings has no size in bytes");
    out = tensor.byte_size();
  };
  ENTRY(GetTensorMemoryInfo) = [](const OrtValue& value, const OrtMemoryInfo*& out) {
    tensor_in(value);
    out = value.memory ? &*value.memory : &host_memory();
  };
  ENTRY(TensorAt) = [](OrtValue& value, const int64_t* place, size_t rank, void*& out) {
    out = element_at(tensor_in(value), array_of(place, rank, "indices"));
  };
  ENTRY(CopyTensors) = [](const OrtEnv&, const OrtValue* const* sources, OrtValue* const* targets, OrtSyncStream*,
                          size_t count) {
    if (count == 0) fail(ORT_INVALID_ARGUMENT, "there are no tensors");
    const auto from = pointers_of(sources, count, "sources");
    const auto to = pointers_of(targets, count, "targets");
    for (size_t i = 0; i < count; ++i)
      copy_elements(tensor_in(*from[i], ORT_INVALID_ARGUMENT), tensor_in(*to[i], ORT_INVALID_ARGUMENT));
  };
}

}  // namespace whimbrel::ort
