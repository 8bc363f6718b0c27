#include "server/protocol/inference.h"

#include <algorithm>
#include <bit>

#include "server/runtime/refusal.h"

namespace whimbrel::server {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::pair<std::string_view, ElementType> kDatatypes[] = {
    {"FP32", ElementType::Float32},  {"INT64", ElementType::Int64},   {"INT32", ElementType::Int32},
    {"BOOL", ElementType::Bool},     {"UINT8", ElementType::UInt8},   {"UINT16", ElementType::UInt16},
    {"UINT32", ElementType::UInt32}, {"UINT64", ElementType::UInt64}, {"INT8", ElementType::Int8},
    {"INT16", ElementType::Int16},   {"FP16", ElementType::Float16},  {"FP64", ElementType::Float64},
    {"BF16", ElementType::BFloat16}, {"BYTES", ElementType::String}};

// Added to the time of day, it cannot overflow.
constexpr std::chrono::microseconds kLongestTimeout = std::chrono::hours(24 * 365);

ElementType type_named(std::string_view datatype, std::string_view input) {
  for (const auto& [name, type] : kDatatypes) {
    if (name == datatype) return type;
  }
  std::string names;
  for (const auto& known : kDatatypes) names += fmt::format("{}{}", names.empty() ? "" : ", ", known.first);
  reject("input '{}' has the datatype '{}', which is none of {}", input, datatype, names);
}

bool is_set(const Parameter& value) {
  return value != Parameter(false) && value != Parameter(int64_t{0}) && value != Parameter(std::string_view());
}

bool flag_in(const Parameter& value, std::string_view key) {
  if (!std::holds_alternative<bool>(value)) reject("the parameter '{}' must be true or false", key);
  return std::get<bool>(value);
}

// Takes the next string off the front.
std::string_view next_string(std::string_view& bytes, std::string_view input) {
  uint32_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  if (bytes.size() < sizeof size + size)
    reject("input '{}': the data ends inside a BYTES element, which is a 4-byte length and then its bytes", input);
  return std::exchange(bytes, bytes.substr(sizeof size + size)).substr(sizeof size, size);
}

}  // namespace

void apply_scheduling_parameter(std::string_view key, const Parameter& value, Scheduling& scheduling) {
  const int64_t* number = std::get_if<int64_t>(&value);
  if (key == "timeout") {
    if (number == nullptr || *number < 0) reject("the parameter 'timeout' must be a whole number of microseconds");
    if (*number > 0) scheduling.timeout = std::min(std::chrono::microseconds(*number), kLongestTimeout);
  } else if (key == "priority" && is_set(value)) {
    if (number == nullptr || *number < 0)
      reject("the parameter 'priority' must be a whole number, and 1 is the most urgent");
    scheduling.priority = *number;
  }
}

void apply_request_parameter(std::string_view key, const Parameter& value, InferRequest& request) {
  apply_scheduling_parameter(key, value, request.scheduling);
  if (key == "binary_data_output") request.binary_outputs = flag_in(value, key);
  if ((key == "sequence_id" || key == "sequence_start" || key == "sequence_end") && is_set(value))
    refuse_extension("sequence");
}

void apply_output_parameter(std::string_view key, const Parameter& value, RequestedOutput& output) {
  check_input_parameter(key);
  if (key == "classification" && is_set(value)) refuse_extension("classification");
  if (key == "binary_data") output.binary = flag_in(value, key);
}

void check_input_parameter(std::string_view key) {
  if (key.starts_with("shared_memory_")) refuse_extension("shared_memory");
}

void check_load_parameter(std::string_view key) {
  if (key == "config" || key.starts_with("file:"))
    reject("the parameter '{}' is refused: models and their settings come from the repository alone", key);
}

std::string_view datatype_of(ElementType type) {
  for (const auto& [name, known] : kDatatypes) {
    if (known == type) return name;
  }
  return "";
}

InputHeader::InputHeader(std::string_view name, std::string_view datatype, Shape shape)
    : name(name), type(type_named(datatype, name)), shape(std::move(shape)) {
  if (this->shape.size() > kMaxRank) reject("input '{}' has more than {} dimensions", name, kMaxRank);
}

size_t InputHeader::elements() const {
  // Zeros count as ones here, as the strides of an empty tensor must not overflow either.
  int64_t extent = 1;
  for (const int64_t size : shape) {
    if (size < 0) reject("input '{}' has the shape {}, but no size may be negative", name, to_string(shape));
    if (size > (int64_t{1} << 48) / extent)
      reject("input '{}' has the shape {}, which is too large", name, to_string(shape));
    extent *= std::max<int64_t>(size, 1);
  }
  return element_count(shape);
}

Tensor InputHeader::allocate(size_t given) const {
  if (given != elements())
    reject("input '{}' has {} elements, but its shape {} needs {}", name, given, to_string(shape), elements());
  return {type, shape};
}

Tensor InputHeader::from_bytes(std::string_view bytes) const {
  if (type == ElementType::String) {
    size_t count = 0;
    for (std::string_view rest = bytes; !rest.empty(); ++count) next_string(rest, name);
    Tensor tensor = allocate(count);
    for (std::string& element : tensor.values<std::string>()) element = next_string(bytes, name);
    return tensor;
  }
  const size_t needed = elements() * (bit_width(type) / 8);
  if (bytes.size() != needed)
    reject("input '{}' has {} bytes, but {} {} needs {}", name, bytes.size(), datatype_of(type), to_string(shape),
           needed);
  Tensor tensor(type, shape);
  if (type == ElementType::Bool) {
    std::transform(bytes.begin(), bytes.end(), tensor.data<bool>(), [](char byte) { return byte != 0; });
  } else if (needed > 0) {
    std::memcpy(tensor.raw_data(), bytes.data(), needed);
  }
  return tensor;
}

void append_bytes(std::string& out, const Tensor& tensor) {
  if (tensor.type() != ElementType::String) {
    out += std::string_view(static_cast<const char*>(tensor.raw_data()), tensor.byte_size());
    return;
  }
  for (const std::string& element : tensor.values<std::string>()) {
    if (element.size() > UINT32_MAX) reject("a BYTES element of {} bytes is too long to send", element.size());
    const auto size = static_cast<uint32_t>(element.size());
    out.append(reinterpret_cast<const char*>(&size), sizeof size).append(element);
  }
}

size_t footprint(const Tensor& tensor) {
  size_t bytes = tensor.byte_size();
  if (tensor.type() != ElementType::String) return bytes;
  for (const std::string& element : tensor.values<std::string>()) bytes += element.size();
  return bytes;
}

}  // namespace whimbrel::server
