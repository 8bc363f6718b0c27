#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "whimbrel/export.h"
#include "whimbrel/tensor.h"

namespace whimbrel {

enum class ValueKind { None, Tensor, Sequence, Map };

/// What flows between nodes. An ONNX optional is its content, or None when it is empty. Copies share their elements.
/// An accessor for another kind throws InvalidArgument.
class WHIMBREL_API Value {
 public:
  Value() noexcept = default;
  Value(Tensor tensor) noexcept : kind_(ValueKind::Tensor), tensor_(std::move(tensor)) {}  // NOLINT: implicit

  static Value sequence(std::vector<Value> items);
  /// A map from two one-dimensional tensors of the same length.
  static Value map(Tensor keys, Tensor values);

  ValueKind kind() const noexcept { return kind_; }

  Tensor& tensor() {
    if (kind_ != ValueKind::Tensor) wrong_kind(ValueKind::Tensor);
    return tensor_;
  }
  const Tensor& tensor() const {
    if (kind_ != ValueKind::Tensor) wrong_kind(ValueKind::Tensor);
    return tensor_;
  }

  /// A sequence's items.
  const std::vector<Value>& items() const;
  /// The same, moved out where no copy of this value shares them.
  std::vector<Value> take_items() &&;

  const Tensor& map_keys() const;
  const Tensor& map_values() const;

 private:
  [[noreturn]] void wrong_kind(ValueKind wanted) const;

  ValueKind kind_ = ValueKind::None;
  Tensor tensor_;
  std::shared_ptr<std::vector<Value>> items_;
};

/// "none", "tensor", "sequence" or "map".
WHIMBREL_API std::string_view to_string(ValueKind kind);

}  // namespace whimbrel
