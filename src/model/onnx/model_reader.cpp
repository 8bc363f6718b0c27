#include "model/onnx/model_reader.h"

#include "base/platform/memory.h"
#include "model/graph/graph.h"
#include "model/onnx/file_kind.h"
#include "model/onnx/structure_fetch.h"
#include "model/onnx/tensor_reader.h"
#include "model/onnx/type_reader.h"

namespace whimbrel {
namespace {

constexpr int64_t kOldestIrVersion = 3;

// AttributeProto.AttributeType.
enum class AttributeKind : int64_t {
  Undefined = 0,
  Float = 1,
  Int = 2,
  String = 3,
  Tensor = 4,
  Graph = 5,
  FloatList = 6,
  IntList = 7,
  StringList = 8,
  Sparse = 11,
  Type = 13,
};

// A writer may leave out a field that holds its default, so the declared kind decides which field counts.
struct AttributeFields {
  AttributeKind declared = AttributeKind::Undefined;
  AttributeKind seen = AttributeKind::Undefined;
  float real = 0;
  int64_t integer = 0;
  std::string text;
  Floats reals;
  Ints integers;
  Strings texts;
  ConstantPtr tensor;
  TypeAttribute type;

  std::optional<Attribute::Content> content() {
    switch (declared == AttributeKind::Undefined ? seen : declared) {
      case AttributeKind::Float:
        return real;
      case AttributeKind::Int:
        return integer;
      case AttributeKind::String:
        return std::move(text);
      case AttributeKind::FloatList:
        return std::move(reals);
      case AttributeKind::IntList:
        return std::move(integers);
      case AttributeKind::StringList:
        return std::move(texts);
      case AttributeKind::Type:
        return type;
      case AttributeKind::Tensor:
      case AttributeKind::Sparse:
        return tensor ? std::optional<Attribute::Content>(tensor) : std::nullopt;
      default:
        return std::nullopt;
    }
  }
};

std::string read_domain(Message& message) {
  std::string domain = message.text();
  return domain == "ai.onnx" ? "" : domain;
}

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.field()) {
      case 1:
        domain = read_domain(message);
        break;
      case 2:
        version = message.integer();
        break;
      default:
        message.skip();
    }
  }
  opsets[domain] = version;
}

class ModelReader {
 public:
  explicit ModelReader(ModelFiles& files)
      : files_(files),
        limits_(files.limits()),
        sparse_budget_(std::min(limits_.max_model_bytes, static_cast<int64_t>(platform::available_memory()))) {}

  Model read() {
    ModelMetadata& metadata = model_.metadata;
    bool has_graph = false;
    for (Message message(files_.model().bytes); message.next();) {
      switch (message.field()) {
        case 1:
          metadata.ir_version = message.integer();
          break;
        case 2:
          metadata.producer_name = message.text();
          break;
        case 3:
          metadata.producer_version = message.text();
          break;
        case 4:
          metadata.domain = message.text();
          break;
        case 5:
          metadata.version = message.integer();
          break;
        case 6:
          metadata.description = message.text();
          break;
        case 7:
          if (has_graph) fail(ErrorCode::InvalidModel, "the model has two graphs; two files may have been joined");
          model_.graph = read_graph(message.message(), 0);
          has_graph = true;
          break;
        case 8:
          read_opset(message.message(), metadata.opsets);
          break;
        case 14:
          message.append(metadata.custom);
          break;
        case 25:
          model_.functions.push_back(read_function(message.message()));
          break;
        default:
          message.skip();
      }
    }
    if (!has_graph) fail(ErrorCode::InvalidModel, "the model has no graph; the file may be truncated");
    if (metadata.ir_version < kOldestIrVersion) {
      fail(ErrorCode::InvalidModel, "the model has IR version {}, but the oldest that can be read is {}",
           metadata.ir_version, kOldestIrVersion);
    }
    if (metadata.opsets.empty()) fail(ErrorCode::InvalidModel, "the model imports no opset; the file may be truncated");
    metadata.graph_name = model_.graph.name;
    metadata.graph_description = model_.graph.description;
    files_.check_pins();
    model_.bytes = files_.total_bytes();
    return std::move(model_);
  }

 private:
  NamedConstant listed(NamedConstant constant) {
    model_.constants.push_back(constant.second);
    return constant;
  }

  NamedConstant read_constant(Bytes proto, bool sparse) {
    return listed(sparse ? read_sparse_tensor(proto, files_, sparse_budget_) : read_tensor(proto, files_));
  }

  GraphProto read_graph(Message message, int depth) {
    check_nesting(depth, limits_);
    GraphProto graph;
    while (message.next()) {
      switch (message.field()) {
        case 1:
          graph.nodes.push_back(read_node(message.message(), graph.nodes.size(), depth));
          break;
        case 2:
          graph.name = message.text();
          break;
        case 5:
          graph.initializers.push_back(listed((depth == 0 ? read_initializer : read_tensor)(message.bytes(), files_)));
          break;
        case 10:
          graph.description = message.text();
          break;
        case 11:
          graph.inputs.push_back(read_value_info(message.message()));
          break;
        case 12:
          graph.outputs.push_back(read_value_info(message.message()));
          break;
        case 15:
          graph.initializers.push_back(read_constant(message.bytes(), true));
          break;
        default:
          message.skip();
      }
    }
    return graph;
  }

  NodeProto read_node(Message message, size_t index, int depth) {
    check_node_count(++nodes_, limits_);
    check_load_stop(files_.transfer()->stop);
    NodeProto node;
    std::vector<Bytes> attributes;
    while (message.next()) {
      switch (message.field()) {
        case 1:
          node.inputs.push_back(message.text());
          break;
        case 2:
          node.outputs.push_back(message.text());
          break;
        case 3:
          node.name = message.text();
          break;
        case 4:
          node.type = message.text();
          break;
        case 5:
          attributes.push_back(message.bytes());
          break;
        case 7:
          node.domain = read_domain(message);
          break;
        case 8:
          node.overload = message.text();
          break;
        default:
          message.skip();
      }
    }
    try {
      for (const Bytes attribute : attributes) node.attributes.push_back(read_attribute(Message(attribute), depth));
    } catch (const Error& cause) {
      // The outermost node is enough for what nests too deep.
      if (depth > 0 && cause.code() == ErrorCode::LimitExceeded) throw;
      fail(cause.code(), "{}: {}", Origin{node.name, node.type, static_cast<int64_t>(index)}.label(), cause.what());
    }
    return node;
  }

  AttributeProto read_attribute(Message message, int depth) {
    AttributeProto attribute;
    AttributeFields fields;
    while (message.next()) {
      const uint32_t field = message.field();
      // The fields from f to strings are numbered one above their kinds.
      if (field >= 2 && field <= 9) fields.seen = static_cast<AttributeKind>(field - 1);
      switch (field) {
        case 1:
          attribute.name = message.text();
          break;
        case 2:
          fields.real = message.real();
          break;
        case 3:
          fields.integer = message.integer();
          break;
        case 4:
          fields.text = message.text();
          break;
        case 5:
        case 22:
          fields.tensor = read_constant(message.bytes(), field == 22).second;
          break;
        case 6:
          attribute.graph = std::make_shared<GraphProto>(read_graph(message.message(), depth + 1));
          break;
        case 7:
          message.append(fields.reals);
          break;
        case 8:
          message.append(fields.integers);
          break;
        case 9:
          fields.texts.push_back(message.text());
          break;
        case 14: {
          const ValueInfo type = read_type(message.message());
          fields.type = {type.kind, type.element_type};
          break;
        }
        case 20:
          fields.declared = static_cast<AttributeKind>(message.integer());
          break;
        case 21:
          attribute.reference = message.text();
          break;
        default:
          message.skip();
      }
    }
    if (attribute.graph || !attribute.reference.empty()) return attribute;
    std::optional<Attribute::Content> content = fields.content();
    if (!content)
      fail(ErrorCode::InvalidModel, "attribute '{}' has no value of a kind that can be read", attribute.name);
    attribute.value = std::move(*content);
    return attribute;
  }

  FunctionProto read_function(Message message) {
    FunctionProto function;
    while (message.next()) {
      switch (message.field()) {
        case 1:
          function.name = message.text();
          break;
        case 4:
          function.inputs.push_back(message.text());
          break;
        case 5:
          function.outputs.push_back(message.text());
          break;
        case 7:
          function.nodes.push_back(read_node(message.message(), function.nodes.size(), 0));
          break;
        case 9:
          read_opset(message.message(), function.opsets);
          break;
        case 10:
          function.domain = read_domain(message);
          break;
        case 11:
          function.defaults.push_back(read_attribute(message.message(), 0));
          break;
        case 13:
          function.overload = message.text();
          break;
        default:
          message.skip();
      }
    }
    return function;
  }

  ModelFiles& files_;
  const Limits& limits_;
  int64_t sparse_budget_;
  int64_t nodes_ = 0;
  Model model_;
};

void reject_if_recognised(Bytes bytes) {
  if (const auto kind = recognise_other_file(bytes)) {
    fail(ErrorCode::InvalidModel, "this is not an ONNX model: it looks like {}", *kind);
  }
}

}  // namespace

Model read_model(ModelFiles& files) {
  fetch_structure(*files.model().image);
  const Bytes bytes = files.model().bytes;
  if (bytes.empty()) fail(ErrorCode::InvalidModel, "this is not an ONNX model: it is empty (0 bytes)");
  // Writers put the IR version first, and no other format in use starts with that field's tag.
  const bool starts_like_onnx = bytes[0] == std::byte{0x08};
  if (!starts_like_onnx) reject_if_recognised(bytes);
  try {
    return ModelReader(files).read();
  } catch (const WireError& cause) {
    reject_if_recognised(bytes);
    if (starts_like_onnx && dynamic_cast<const protozero::end_of_buffer_exception*>(&cause) != nullptr) {
      fail(ErrorCode::InvalidModel, "it looks like a truncated ONNX model: its {} bytes end in the middle of a field",
           bytes.size());
    }
    fail(ErrorCode::InvalidModel, "{}",
         starts_like_onnx ? "it looks like a damaged ONNX model"
                          : "this is not an ONNX model: it is unknown binary data");
  }
}

Tensor read_lone_tensor(ModelFiles& files) {
  files.model().image->load_range(0, files.model().bytes.size());
  try {
    return read_tensor(files.model().bytes, files).second->tensor();
  } catch (const WireError&) {
    fail(ErrorCode::InvalidModel, "it is truncated, or is not an ONNX tensor");
  }
}

}  // namespace whimbrel
