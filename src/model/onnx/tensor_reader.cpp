#include "model/onnx/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/element_type.h"
#include "base/extent.h"
#include "base/memory/buffer.h"
#include "model/graph/attribute.h"

namespace whimbrel {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores numbers in little-endian order");

struct TensorFields {
  std::string name;
  Ints dims;
  int64_t type = 0;
  std::optional<Bytes> raw;
  Floats floats;
  std::vector<double> doubles;
  Ints integers;
  Strings strings;
  bool is_external = false;
  std::map<std::string, std::string> external;
};

TensorFields read_fields(Message message) {
  TensorFields fields;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        message.append(fields.dims);
        break;
      case 2:
        fields.type = message.integer();
        break;
      case 4:
        message.append(fields.floats);
        break;
      case 5:
      case 7:
      case 11:
        message.append(fields.integers);
        break;
      case 6:
        fields.strings.push_back(message.text());
        break;
      case 8:
        fields.name = message.text();
        break;
      case 9:
        fields.raw = message.bytes();
        break;
      case 10:
        message.append(fields.doubles);
        break;
      case 13:
        message.append(fields.external);
        break;
      case 14:
        fields.is_external = message.integer() == 1;
        break;
      default:
        message.skip();
    }
  }
  return fields;
}

Shape checked_shape(const Ints& dims, const Limits& limits) {
  Shape shape(dims.begin(), dims.end());
  check_extent(shape, limits);
  return shape;
}

void expect_amount(size_t actual, size_t needed, const char* unit, ElementType type, const Shape& shape) {
  if (actual != needed)
    fail(ErrorCode::InvalidModel, "it has {} {}, but {}{} takes {}", actual, unit, type, shape, needed);
}

int64_t external_number(const TensorFields& fields, const std::string& key, int64_t fallback) {
  const auto entry = fields.external.find(key);
  if (entry == fields.external.end()) return fallback;
  const std::string& text = entry->second;
  int64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size() || number < 0) {
    fail(ErrorCode::InvalidModel, "its external {} is '{}', which is no count of bytes", key, text);
  }
  return number;
}

const std::string& location_of(const TensorFields& fields) {
  const auto location = fields.external.find("location");
  if (location == fields.external.end()) fail(ErrorCode::InvalidModel, "its external data has no location");
  return location->second;
}

FileBytes external_bytes(const TensorFields& fields, size_t needed, ModelFiles& files) {
  const int64_t length = external_number(fields, "length", 0);
  return files.external(location_of(fields), external_number(fields, "offset", 0),
                        length == 0 ? static_cast<int64_t>(needed) : length);
}

ConstantPtr from_bytes(ElementType type, const Shape& shape, const FileBytes& source) {
  expect_amount(source.bytes.size(), storage_bytes(type, element_count(shape)), "bytes", type, shape);
  if (source.image && source.bytes.size() >= Constant::kLargeFromBytes && type != ElementType::Bool) {
    return std::make_shared<Constant>(type, shape, source.bytes.data(), source.image);
  }
  Tensor tensor = allocate_tensor(type, shape, page_allocator());
  if (source.image) {
    source.image->copy_out(source.bytes, tensor.raw_data());
  } else {
    copy_elements(Tensor::view(type, shape, source.bytes.data()), tensor);
  }
  if (type == ElementType::Bool) {
    // Any other byte in a bool is undefined behaviour.
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.raw_data()), tensor.size())) byte = byte != 0;
  }
  return std::make_shared<Constant>(std::move(tensor));
}

// Each integer holds one element, or one byte of packed ones; 6-bit elements come one to an integer.
std::vector<std::byte> narrow(const Ints& integers, ElementType type) {
  const int bits = bit_width(type) == 6 ? 6 : std::clamp(bit_width(type), 8, 64);
  std::vector<std::byte> bytes((integers.size() * bits + 7) / 8 + 1);
  for (size_t i = 0; i < integers.size(); ++i) {
    std::byte* target = &bytes[i * bits / 8];
    if (bits == 6) {
      const uint64_t shifted = (static_cast<uint64_t>(integers[i]) & 63U) << (i * bits % 8);
      target[0] |= static_cast<std::byte>(shifted);
      target[1] |= static_cast<std::byte>(shifted >> 8);
    } else {
      std::memcpy(target, &integers[i], bits / 8);
    }
  }
  bytes.pop_back();
  return bytes;
}

ConstantPtr to_constant(TensorFields& fields, ModelFiles& files) {
  const auto type = static_cast<ElementType>(fields.type);
  if (fields.type != static_cast<int32_t>(type) || bit_width(type) == 0) {
    fail(ErrorCode::InvalidModel, "{} is no element type", fields.type);
  }
  const Shape shape = checked_shape(fields.dims, files.limits());
  const int64_t count = element_count(shape);
  const bool is_weight = fields.is_external || storage_bytes(type, count) >= Constant::kLargeFromBytes;
  if (files.metadata_only() && fields.is_external) files.note_location(location_of(fields));
  if (files.metadata_only() && is_weight) return Constant::without_data(type, shape);
  if (type == ElementType::String) {
    expect_amount(fields.strings.size(), count, "strings", type, shape);
    return std::make_shared<Constant>(Tensor::from(shape, fields.strings));
  }
  if (fields.is_external) return from_bytes(type, shape, external_bytes(fields, storage_bytes(type, count), files));
  if (fields.raw) return from_bytes(type, shape, {*fields.raw, files.model().image});
  if (type == ElementType::Float32 || type == ElementType::Complex64) {
    return from_bytes(type, shape, {std::as_bytes(std::span(fields.floats)), nullptr});
  }
  if (type == ElementType::Float64 || type == ElementType::Complex128) {
    return from_bytes(type, shape, {std::as_bytes(std::span(fields.doubles)), nullptr});
  }
  return from_bytes(type, shape, {narrow(fields.integers, type), nullptr});
}

bool is_signed_index(ElementType type) {
  using enum ElementType;
  return type == Int8 || type == Int16 || type == Int32 || type == Int64;
}

Ints widened(const Tensor& indices) {
  const auto as = [&]<class T>(T /*type*/) { return Ints(indices.values<T>().begin(), indices.values<T>().end()); };
  const int bits = bit_width(indices.type());
  return bits == 8 ? as(int8_t{}) : bits == 16 ? as(int16_t{}) : bits == 32 ? as(int32_t{}) : as(int64_t{});
}

Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const int64_t count = values.size();
  const auto rank = static_cast<int64_t>(shape.size());
  const bool linear = indices.shape() == Shape{count};
  if (!is_signed_index(indices.type()) || !(linear || indices.shape() == Shape{count, rank})) {
    fail(ErrorCode::InvalidModel, "its indices are {}{}, but must be signed integers of shape [{}] or [{}, {}]",
         indices.type(), indices.shape(), count, count, rank);
  }
  Tensor dense(values.type(), shape);
  const Shape extents = linear ? Shape{dense.size()} : shape;
  const size_t size = element_size(values.type());
  const Ints positions = widened(indices);
  const int64_t* index = positions.data();
  for (int64_t i = 0; i < count; ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) fail(ErrorCode::InvalidModel, "index {} is outside shape {}", *index, shape);
      position = position * extent + *index++;
    }
    Tensor target = Tensor::view(dense.type(), {}, static_cast<std::byte*>(dense.raw_data()) + position * size);
    copy_elements(Tensor::view(dense.type(), {}, static_cast<const std::byte*>(values.raw_data()) + i * size), target);
  }
  return dense;
}

// A bad shape in a file is the model's fault, whatever the check that finds it is otherwise used for.
[[noreturn]] void blame(const std::string& name, const Error& cause) {
  fail(cause.code() == ErrorCode::InvalidArgument ? ErrorCode::InvalidModel : cause.code(), "tensor '{}': {}", name,
       cause.what());
}

}  // namespace

NamedConstant read_tensor(Bytes proto, ModelFiles& files) {
  TensorFields fields = read_fields(Message(proto));
  try {
    return {fields.name, to_constant(fields, files)};
  } catch (const Error& cause) {
    blame(fields.name, cause);
  }
}

NamedConstant read_initializer(Bytes proto, ModelFiles& files) {
  if (files.initializers().empty()) return read_tensor(proto, files);
  const TensorFields fields = read_fields(Message(proto));
  const auto given = files.initializers().find(fields.name);
  if (given == files.initializers().end()) return read_tensor(proto, files);
  const Tensor& tensor = given->second;
  const Shape shape(fields.dims.begin(), fields.dims.end());
  if (static_cast<int>(tensor.type()) != fields.type || tensor.shape() != shape) {
    fail(ErrorCode::InvalidArgument, "initializer '{}' is {}{}, but the tensor that is to replace it is {}{}",
         fields.name, static_cast<ElementType>(fields.type), shape, tensor.type(), tensor.shape());
  }
  return {fields.name, std::make_shared<Constant>(tensor)};
}

NamedConstant read_sparse_tensor(Bytes proto, ModelFiles& files, int64_t& budget) {
  NamedConstant values;
  ConstantPtr indices;
  Ints dims;
  for (Message message(proto); message.next();) {
    switch (message.field()) {
      case 1:
        values = read_tensor(message.bytes(), files);
        break;
      case 2:
        indices = read_tensor(message.bytes(), files).second;
        break;
      case 3:
        message.append(dims);
        break;
      default:
        message.skip();
    }
  }
  try {
    if (!values.second || !indices) fail(ErrorCode::InvalidModel, "it is sparse, but lacks values or indices");
    const Shape shape = checked_shape(dims, files.limits());
    if (files.metadata_only()) return {values.first, Constant::without_data(values.second->type(), shape)};
    budget -= static_cast<int64_t>(storage_bytes(values.second->type(), element_count(shape)));
    if (budget < 0) fail(ErrorCode::LimitExceeded, "its dense shape {} passes the limit (max_model_bytes)", shape);
    return {values.first, std::make_shared<Constant>(densify(values.second->tensor(), indices->tensor(), shape))};
  } catch (const Error& cause) {
    blame(values.first, cause);
  }
}

}  // namespace whimbrel
