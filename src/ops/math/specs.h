// What the arithmetic operators have parsed from their attributes.
#pragma once

#include <optional>

#include "ops/operator.h"

namespace whimbrel {

struct BinarySpec {
  // Before opset 7: the axis of the first input at which the shape of the second starts.
  std::optional<int64_t> axis = std::nullopt;
};

struct CumulativeSpec {
  bool exclusive = false;
  bool reverse = false;
};

}  // namespace whimbrel
