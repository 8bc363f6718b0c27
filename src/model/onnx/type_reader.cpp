#include "model/onnx/type_reader.h"

#include "base/element_type.h"

namespace whimbrel {
namespace {

// Real types nest three deep at most.
constexpr int kDeepestType = 16;

ValueInfo read_nested_type(Message message, int depth);

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        dimension.size = std::max<int64_t>(message.integer(), -1);
        break;
      case 2:
        dimension.name = message.text();
        break;
      case 3:
        dimension.denotation = message.text();
        break;
      default:
        message.skip();
    }
  }
  return dimension;
}

std::vector<Dimension> read_shape(Message message) {
  std::vector<Dimension> shape;
  while (message.next()) message.field() == 1 ? shape.push_back(read_dimension(message.message())) : message.skip();
  return shape;
}

ValueInfo read_tensor_type(Message message) {
  ValueInfo info{.kind = ValueKind::Tensor};
  while (message.next()) {
    switch (message.field()) {
      case 1:
        info.element_type = static_cast<ElementType>(message.integer());
        break;
      case 2:
        info.shape = read_shape(message.message());
        break;
      default:
        message.skip();
    }
  }
  info.type = fmt::format("tensor({})", onnx_name(info.element_type));
  return info;
}

// A sequence's or an optional's one field.
ValueInfo read_content_type(Message message, int depth) {
  ValueInfo content;
  while (message.next()) {
    if (message.field() == 1) {
      content = read_nested_type(message.message(), depth + 1);
    } else {
      message.skip();
    }
  }
  return content;
}

ValueInfo read_map_type(Message message, int depth) {
  ValueInfo values;
  auto keys = ElementType::Undefined;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        keys = static_cast<ElementType>(message.integer());
        break;
      case 2:
        values = read_nested_type(message.message(), depth + 1);
        break;
      default:
        message.skip();
    }
  }
  return {.type = fmt::format("map({},{})", onnx_name(keys), values.type),
          .kind = ValueKind::Map,
          .element_type = values.element_type,
          .key_type = keys};
}

ValueInfo read_nested_type(Message message, int depth) {
  if (depth > kDeepestType) fail(ErrorCode::InvalidModel, "a type is nested more than {} deep", kDeepestType);
  ValueInfo info;
  std::string denotation;
  while (message.next()) {
    switch (message.field()) {
      case 1:
      case 8:
        info = read_tensor_type(message.message());
        break;
      case 4:
        info = read_content_type(message.message(), depth);
        info.type = "seq(" + info.type + ")";
        info.kind = ValueKind::Sequence;
        info.optional = false;
        info.shape.reset();
        break;
      case 5:
        info = read_map_type(message.message(), depth);
        break;
      case 6:
        denotation = message.text();
        break;
      case 9:
        info = read_content_type(message.message(), depth);
        info.type = "optional(" + info.type + ")";
        info.optional = true;
        break;
      default:
        message.skip();
    }
  }
  info.denotation = std::move(denotation);
  return info;
}

}  // namespace

ValueInfo read_type(Message message) { return read_nested_type(message, 0); }

ValueInfo read_value_info(Message message) {
  ValueInfo info;
  std::string name;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        name = message.text();
        break;
      case 2:
        info = read_type(message.message());
        break;
      default:
        message.skip();
    }
  }
  info.name = std::move(name);
  return info;
}

}  // namespace whimbrel
