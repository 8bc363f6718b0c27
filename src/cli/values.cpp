#include "cli/values.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace whimbrel::cli {
namespace {

template <class T>
Json element_to_json(const T& element) {
  if constexpr (std::is_floating_point_v<T>) {
    // Through text, a float32 keeps its shortest digits. JSON has no number for "nan" or "inf".
    const std::string text = fmt::format("{}", element);
    return std::isfinite(element) ? Json(std::strtod(text.c_str(), nullptr)) : Json(text);
  } else {
    return element;
  }
}

template <class... Types>
Json element_among(const Tensor& tensor, int64_t index) {
  Json element;
  ((tensor.type() == kElementType<Types> && (element = element_to_json(tensor.data<Types>()[index]), true)) || ...);
  return element;
}

}  // namespace

std::string describe_value(const Value& value) {
  switch (value.kind()) {
    case ValueKind::Tensor:
      return fmt::format("{}{}", to_string(value.tensor().type()), to_string(value.tensor().shape()));
    case ValueKind::Sequence:
      return fmt::format("sequence of {}", value.items().size());
    default:
      return std::string(to_string(value.kind()));
  }
}

Json summarise(const std::string& name, const Value& value) {
  Json json{{"name", name}, {"kind", to_string(value.kind())}};
  if (value.kind() == ValueKind::Sequence) json["length"] = value.items().size();
  if (value.kind() == ValueKind::Tensor) {
    const Shape& shape = value.tensor().shape();
    json["element_type"] = to_string(value.tensor().type());
    json["shape"] = std::vector(shape.begin(), shape.end());
  }
  return json;
}

Json first_elements(const Tensor& tensor, int64_t count) {
  Json elements = Json::array();
  for (int64_t i = 0; i < std::min(count, tensor.size()); ++i) {
    Json element = element_among<float, double, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                                 uint64_t, bool, std::string>(tensor, i);
    if (element.is_null()) break;
    elements.push_back(std::move(element));
  }
  return elements;
}

}  // namespace whimbrel::cli
