#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "whimbrel/element_type.h"
#include "whimbrel/export.h"
#include "whimbrel/value.h"

namespace whimbrel {

/// A fixed size, or a free one (-1) that may have a name.
struct Dimension {
  std::int64_t size = -1;
  std::string name = {};
  /// What the model says that the axis stands for, such as "DATA_BATCH".
  std::string denotation = {};
};

/// The name and type of an input, an output or a value between nodes.
struct ValueInfo {
  std::string name;
  /// The whole type as ONNX spells it, such as "tensor(float)" or "seq(map(int64,tensor(float)))"; "" if unknown.
  std::string type;
  /// Below any optional; None if unknown.
  ValueKind kind = ValueKind::None;
  bool optional = false;
  /// Of the tensor, of a sequence's tensors, or of a map's values.
  ElementType element_type = ElementType::Undefined;
  ElementType key_type = ElementType::Undefined;
  /// Of a tensor whose rank is known.
  std::optional<std::vector<Dimension>> shape;
  /// What the model says that the value stands for, such as "IMAGE".
  std::string denotation = {};
};

/// The type for people, such as "int64[batch, 128]".
WHIMBREL_API std::string describe_type(const ValueInfo& info);

}  // namespace whimbrel
