// Reading a request's JSON. What is wrong with it is a RequestError that names the member.
#pragma once

#include <simdjson.h>

#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "server/protocol/inference.h"
#include "server/runtime/refusal.h"

namespace whimbrel::server {

using Array = simdjson::dom::array;
using Element = simdjson::dom::element;
using Object = simdjson::dom::object;

// Python's and Triton's writers spell these without quotes, although JSON has no such numbers.
inline constexpr std::pair<std::string_view, double> kNonFinite[] = {
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()}};

std::string excerpt(Element element);

template <class T>
T as(Element element, std::string_view key, std::string_view kind) {
  T value{};
  if (element.get(value) != simdjson::SUCCESS) reject("'{}' must be {}, but is {}", key, kind, excerpt(element));
  return value;
}

// Some clients write null for a member that they leave out.
std::optional<Element> member(Object object, std::string_view key);

template <class T>
T required(Object object, std::string_view owner, std::string_view key, std::string_view kind) {
  const std::optional<Element> found = member(object, key);
  if (!found) reject("{} has no '{}'", owner, key);
  return as<T>(*found, key, kind);
}

Parameter parameter_in(Element element);

template <class Apply>
void each_parameter(Object owner, Apply apply) {
  const std::optional<Element> parameters = member(owner, "parameters");
  if (!parameters) return;
  for (const auto& [key, value] : as<Object>(*parameters, "parameters", "an object")) {
    if (!value.is_null()) apply(key, parameter_in(value));
  }
}

// A thread has one at a time.
class Document {
 public:
  explicit Document(std::string_view json);

  Object root() const { return as<Object>(root_, "body", "a JSON object"); }

 private:
  simdjson::dom::parser own_;
  Element root_;
};

}  // namespace whimbrel::server
