#include "whimbrel/value.h"

#include <array>

#include "base/fail.h"
#include "whimbrel/value_info.h"

namespace whimbrel {

Value Value::sequence(std::vector<Value> items) {
  Value value;
  value.items_ = std::make_shared<std::vector<Value>>(std::move(items));
  value.kind_ = ValueKind::Sequence;
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  if (keys.rank() != 1 || keys.shape() != values.shape()) {
    fail(ErrorCode::InvalidArgument, "a map needs one-dimensional keys and values of one length, but got {} and {}",
         keys.shape(), values.shape());
  }
  Value value = sequence({std::move(keys), std::move(values)});
  value.kind_ = ValueKind::Map;
  return value;
}

const std::vector<Value>& Value::items() const {
  if (kind_ != ValueKind::Sequence || !items_) wrong_kind(ValueKind::Sequence);
  return *items_;
}

std::vector<Value> Value::take_items() && {
  if (kind_ == ValueKind::Sequence && items_.use_count() == 1) return std::move(*items_);
  return items();
}

const Tensor& Value::map_keys() const {
  if (kind_ != ValueKind::Map || !items_) wrong_kind(ValueKind::Map);
  return items_->front().tensor();
}

const Tensor& Value::map_values() const {
  if (kind_ != ValueKind::Map || !items_) wrong_kind(ValueKind::Map);
  return items_->back().tensor();
}

void Value::wrong_kind(ValueKind wanted) const {
  fail(ErrorCode::InvalidArgument, "a value is of kind '{}', but a {} is needed", to_string(kind_), to_string(wanted));
}

std::string_view to_string(ValueKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"none", "tensor", "sequence", "map"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string describe_type(const ValueInfo& info) {
  if (info.kind != ValueKind::Tensor) return info.type.empty() ? "unknown" : info.type;
  std::string text(to_string(info.element_type));
  if (info.shape) {
    std::string sizes;
    for (const Dimension& dimension : *info.shape) {
      if (!sizes.empty()) sizes += ", ";
      sizes += dimension.size >= 0 ? std::to_string(dimension.size) : dimension.name.empty() ? "?" : dimension.name;
    }
    text += "[" + sizes + "]";
  }
  return info.optional ? "optional(" + text + ")" : text;
}

}  // namespace whimbrel
