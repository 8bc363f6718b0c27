#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "model/graph/constant.h"
#include "model/graph/facts.h"

namespace whimbrel {

class Graph;

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;
using GraphPtr = std::shared_ptr<Graph>;

// The kind and element type that a TypeProto attribute names.
struct TypeAttribute {
  ValueKind kind = ValueKind::None;
  ElementType type = ElementType::Undefined;

  // GCC 12 takes a variant of plain types, strings and containers to be never empty, and crashes when a copy of one
  // runs out of memory. One alternative that is none of those prevents it.
  ~TypeAttribute() {}

  bool operator==(const TypeAttribute&) const = default;
};

struct Attribute {
  using Content =
      std::variant<int64_t, float, std::string, Ints, Floats, Strings, ConstantPtr, GraphPtr, TypeAttribute>;

  std::string name;
  Content value;
};

}  // namespace whimbrel
