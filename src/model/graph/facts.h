#pragma once

#include <optional>

#include "model/graph/dim.h"
#include "whimbrel/value.h"

namespace whimbrel {

// The inferred kind, type and shape of a value: true in every run, because it is derived from the graph's inputs and
// never from declared shapes.
struct Facts {
  // None where the kind is unknown. An optional has the facts of its content.
  ValueKind kind = ValueKind::None;
  // Of the tensor, or of a sequence's tensors.
  ElementType type = ElementType::Undefined;
  // Of a tensor whose rank is known.
  std::optional<Dims> shape = std::nullopt;

  // What a value keeps while its shape changes, as between the iterations of a loop.
  Facts without_shape() const { return {kind, type}; }
};

}  // namespace whimbrel
