#include <charconv>

#include <cmath>
#include <limits>
#include <utility>

#include "server/protocol/half.h"
#include "server/protocol/json.h"
#include "server/protocol/json_document.h"
#include "server/runtime/refusal.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

bool read(Element element, double& number) {
  if (element.get(number) == simdjson::SUCCESS) return true;
  for (const auto& [word, value] : kNonFinite) {
    number = value;
    if (element.is_string() && element.get_string().value_unsafe() == word) return true;
  }
  return false;
}

bool read(Element element, float& number) {
  double wide = 0;
  if (!read(element, wide)) return false;
  number = static_cast<float>(wide);
  return std::isfinite(number) == std::isfinite(wide);
}

bool read(Element element, bool& flag) { return element.get(flag) == simdjson::SUCCESS; }

bool read(Element element, std::string& text) {
  if (element.is_string()) text = element.get_string().value_unsafe();
  return element.is_string();
}

template <std::integral T>
bool read(Element element, T& number) {
  std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t> wide = 0;
  if (element.get(wide) != simdjson::SUCCESS) {
    // Such as 3.0. Beyond 2^53 the text may have meant another number.
    double real = 0;
    if (element.get(real) != simdjson::SUCCESS || real != std::floor(real) || std::abs(real) >= 0x1p53) return false;
    if (real < 0 && !std::is_signed_v<T>) return false;
    wide = static_cast<decltype(wide)>(real);
  }
  number = static_cast<T>(wide);
  return std::in_range<T>(wide);
}

// The data is flat, or nested exactly as the shape is.
size_t count_elements(Array data, const InputHeader& input, size_t axis) {
  size_t items = 0;
  size_t arrays = 0;
  size_t elements = 0;
  for (const Element item : data) {
    ++items;
    arrays += item.is_array() ? 1 : 0;
    elements += item.is_array() ? count_elements(item.get_array().value_unsafe(), input, axis + 1) : 1;
  }
  if (axis == 0 && arrays == 0) return elements;
  const size_t rank = input.shape.size();
  if (axis >= rank || items != input.shape[axis] || arrays != (axis + 1 < rank ? items : 0))
    reject("input '{}': the nesting of its data differs from its shape {}", input.name, to_string(input.shape));
  return elements;
}

template <class T, class Read>
void read_elements(Array data, const InputHeader& input, T*& next, Read read_one) {
  for (const Element item : data) {
    if (item.is_array()) {
      read_elements(item.get_array().value_unsafe(), input, next, read_one);
    } else if (!read_one(item, *next++)) {
      reject("input '{}' holds {}, which is no {}", input.name, excerpt(item), datatype_of(input.type));
    }
  }
}

Tensor tensor_in(Array data, const InputHeader& input) {
  Tensor tensor = input.allocate(count_elements(data, input, 0));
  if (Half::holds(input.type)) {
    auto* next = static_cast<uint16_t*>(tensor.raw_data());
    read_elements(data, input, next, [half = Half(input.type)](Element item, uint16_t& bits) {
      double number = 0;
      if (!read(item, number)) return false;
      bits = half.encode(number);
      return std::isfinite(half.decode(bits)) == std::isfinite(number);
    });
  }
  visit_type(input.type, [&]<class T>(const T&) {
    T* next = tensor.data<T>();
    read_elements(data, input, next, [](Element item, T& value) { return read(item, value); });
  });
  return tensor;
}

// Takes its bytes off the front of `binary`.
std::pair<std::string, Value> parse_input(Object object, std::string_view& binary) {
  const auto name = required<std::string_view>(object, "an input", "name", "a string");
  const std::string owner = fmt::format("input '{}'", name);
  std::optional<int64_t> size;
  each_parameter(object, [&](std::string_view key, const Parameter& value) {
    check_input_parameter(key);
    if (key == "binary_data_size") size = std::holds_alternative<int64_t>(value) ? std::get<int64_t>(value) : -1;
  });
  Shape shape;
  for (const Element item : required<Array>(object, owner, "shape", "an array")) {
    if (shape.size() > InputHeader::kMaxRank) break;
    shape.push_back(0);
    if (!read(item, shape.back())) reject("{} has {} in its shape, which is no whole number", owner, excerpt(item));
  }
  const InputHeader input(name, required<std::string_view>(object, owner, "datatype", "a string"), shape);
  if (!size) return {std::string(name), tensor_in(required<Array>(object, owner, "data", "an array"), input)};
  if (member(object, "data")) reject("{} has both 'data' and 'binary_data_size'", owner);
  if (*size < 0) reject("{}: 'binary_data_size' must be a number of bytes", owner);
  if (*size > binary.size())
    reject("{} has a 'binary_data_size' of {}, but only {} bytes of binary data are left", owner, *size, binary.size());
  return {std::string(name), input.from_bytes(std::exchange(binary, binary.substr(*size)).substr(0, *size))};
}

RequestedOutput parse_output(Object object) {
  RequestedOutput output{std::string(required<std::string_view>(object, "an output", "name", "a string"))};
  each_parameter(object, [&](auto key, const auto& value) { apply_output_parameter(key, value, output); });
  return output;
}

}  // namespace

InferRequest parse_infer_request(std::string_view json, std::string_view binary) {
  const Document document(json);
  const Object root = document.root();
  InferRequest request;
  if (const auto id = member(root, "id")) request.id = as<std::string_view>(*id, "id", "a string");
  each_parameter(root, [&](auto key, const auto& value) { apply_request_parameter(key, value, request); });
  for (const Element input : required<Array>(root, "the request", "inputs", "an array"))
    request.inputs.push_back(parse_input(as<Object>(input, "inputs", "of objects"), binary));
  if (!binary.empty()) reject("{} bytes of binary data belong to no input", binary.size());
  if (const auto outputs = member(root, "outputs")) {
    for (const Element output : as<Array>(*outputs, "outputs", "an array"))
      request.outputs.push_back(parse_output(as<Object>(output, "outputs", "of objects")));
  }
  return request;
}

bool parse_index_request(std::string_view json) {
  if (json.empty()) return false;
  const Document document(json);
  const std::optional<Element> ready = member(document.root(), "ready");
  return ready && as<bool>(*ready, "ready", "true or false");
}

void parse_load_request(std::string_view json) {
  if (json.empty()) return;
  const Document document(json);
  each_parameter(document.root(), [](std::string_view key, const Parameter&) { check_load_parameter(key); });
}

}  // namespace whimbrel::server
