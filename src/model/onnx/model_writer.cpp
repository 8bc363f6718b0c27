#include "model/onnx/model_writer.h"

#include <array>

#include "base/element_type.h"
#include "base/memory/buffer.h"
#include "model/onnx/model.h"
#include "model/onnx/type_reader.h"

namespace whimbrel {
namespace {

// Smaller tensors stay in the model, where shape inference can read them.
constexpr size_t kExternalFrom = 1024;
// A large tensor starts where any system can map it. A small one starts on a cache line.
constexpr size_t kMappedFrom = size_t{1} << 20;
constexpr size_t kMappingAlignment = size_t{64} << 10;

enum class Kind { Graph, Node, Attribute, Function, Training, Sparse, Tensor, SparsePart, Model };

struct Nesting {
  Kind outer;
  uint32_t field;
  Kind inner;
};

// Every protobuf field through which a ModelProto can contain a TensorProto.
constexpr std::array<Nesting, 18> kNestings{{
    {Kind::Model, 20, Kind::Training},
    {Kind::Model, 25, Kind::Function},
    {Kind::Training, 1, Kind::Graph},
    {Kind::Training, 2, Kind::Graph},
    {Kind::Function, 7, Kind::Node},
    {Kind::Function, 11, Kind::Attribute},
    {Kind::Graph, 1, Kind::Node},
    {Kind::Graph, 5, Kind::Tensor},
    {Kind::Graph, 15, Kind::Sparse},
    {Kind::Node, 5, Kind::Attribute},
    {Kind::Attribute, 5, Kind::Tensor},
    {Kind::Attribute, 6, Kind::Graph},
    {Kind::Attribute, 10, Kind::Tensor},
    {Kind::Attribute, 11, Kind::Graph},
    {Kind::Attribute, 22, Kind::Sparse},
    {Kind::Attribute, 23, Kind::Sparse},
    {Kind::Sparse, 1, Kind::SparsePart},
    {Kind::Sparse, 2, Kind::SparsePart},
}};

// The fields of a TensorProto that hold its elements or say where they are.
bool holds_elements(uint32_t field) {
  return (field >= 4 && field <= 7) || (field >= 9 && field <= 11) || field == 13 || field == 14;
}

Bytes bytes_of(const Constant& constant) {
  return {static_cast<const std::byte*>(constant.unaligned_data()), storage_bytes(constant.type(), constant.size())};
}

class ModelWriter {
 public:
  ModelWriter(ModelFiles& files, const GraphEdit& edit, const std::optional<std::string>& location)
      : files_(files), edit_(edit), location_(location) {}

  WrittenModel write() {
    ByteChain model;
    for (Message message(files_.model().bytes); message.next();) {
      if (message.field() == 7) {
        model.add(7, main_graph(message.bytes()));
      } else if (message.field() == 1 && edit_.ir_version) {
        message.skip();
        model.add(1, *edit_.ir_version);
      } else {
        copy_field(message, Kind::Model, model, 0);
      }
    }
    return {std::move(model), std::move(data_)};
  }

 private:
  void copy_field(Message& message, Kind outer, ByteChain& target, int depth) {
    const uint32_t field = message.field();
    const auto* nesting = std::find_if(kNestings.begin(), kNestings.end(),
                                       [&](const Nesting& one) { return one.outer == outer && one.field == field; });
    if (nesting == kNestings.end()) return target.append(message.whole_field());
    target.add(field, copy(message.bytes(), nesting->inner,
                           depth + (outer == Kind::Attribute && nesting->inner == Kind::Graph ? 1 : 0)));
  }

  ByteChain copy(Bytes bytes, Kind kind, int depth) {
    if (kind == Kind::Tensor || kind == Kind::SparsePart) return tensor(bytes, kind == Kind::Tensor);
    check_nesting(depth, files_.limits());
    ByteChain result;
    for (Message message(bytes); message.next();) copy_field(message, kind, result, depth);
    return result;
  }

  bool goes_outside(const Constant& constant) const {
    return location_ && constant.type() != ElementType::String && bytes_of(constant).size() >= kExternalFrom;
  }

  ByteChain tensor(Bytes bytes, bool may_go_outside) {
    const ConstantPtr constant = read_tensor(bytes, files_).second;
    const bool outside = may_go_outside && goes_outside(*constant);
    ByteChain result;
    bool was_outside = false;
    for (Message message(bytes); message.next();) {
      was_outside = was_outside || message.field() == 13;
      holds_elements(message.field()) ? message.skip() : result.append(message.whole_field());
    }
    if (outside || was_outside) {
      add_elements(result, constant, outside);
      return result;
    }
    ByteChain unchanged;
    unchanged.append(bytes);
    return unchanged;
  }

  ByteChain new_tensor(const NamedConstant& named) {
    ByteChain result;
    for (const int64_t size : named.second->shape()) result.add(1, size);
    result.add(2, static_cast<int64_t>(named.second->type()));
    result.add(8, named.first);
    add_elements(result, named.second, goes_outside(*named.second));
    return result;
  }

  void add_elements(ByteChain& tensor, const ConstantPtr& constant, bool outside) {
    if (constant->type() == ElementType::String) {
      for (const std::string& text : constant->tensor().values<std::string>()) tensor.add(6, text);
      return;
    }
    const Bytes bytes = bytes_of(*constant);
    ByteChain elements;
    elements.append(bytes, constant);
    if (!outside) return tensor.add(9, std::move(elements));

    data_.skip_to(
        static_cast<int64_t>(align_up(data_.size(), bytes.size() >= kMappedFrom ? kMappingAlignment : kAlignment)));
    for (const auto& [key, value] : {std::pair{"location", *location_},
                                     {"offset", std::to_string(data_.size())},
                                     {"length", std::to_string(bytes.size())}}) {
      ByteChain entry;
      entry.add(1, key);
      entry.add(2, value);
      tensor.add(13, std::move(entry));
    }
    tensor.add(14, 1);
    data_.append(std::move(elements));
  }

  ByteChain node(const GraphEdit::Node& edit, const std::vector<Bytes>& originals) {
    ByteChain result;
    for (const std::string& name : edit.inputs.value_or(Strings())) result.add(1, name);
    if (!edit.index) {
      result.add(2, edit.output);
      result.add(4, "Identity");
      return result;
    }
    for (Message message(originals.at(*edit.index)); message.next();) {
      message.field() == 1 && edit.inputs ? message.skip() : copy_field(message, Kind::Node, result, 0);
    }
    return result;
  }

  ByteChain main_graph(Bytes bytes) {
    std::vector<Bytes> nodes;
    ByteChain rest;
    for (Message message(bytes); message.next();) {
      Message ahead = message;
      const uint32_t field = message.field();
      if (field == 1) {
        nodes.push_back(message.bytes());
      } else if ((field == 5 && edit_.dropped_initializers.contains(read_tensor(ahead.bytes(), files_).first)) ||
                 (field == 11 && edit_.dropped_inputs.contains(read_value_info(ahead.message()).name))) {
        message.skip();
      } else {
        copy_field(message, Kind::Graph, rest, 0);
      }
    }
    ByteChain graph;
    for (const GraphEdit::Node& edit : edit_.nodes) graph.add(1, node(edit, nodes));
    graph.append(std::move(rest));
    for (const NamedConstant& named : edit_.new_initializers) graph.add(5, new_tensor(named));
    return graph;
  }

  ModelFiles& files_;
  const GraphEdit& edit_;
  const std::optional<std::string>& location_;
  ByteChain data_;
};

}  // namespace

WrittenModel write_model(ModelFiles& files, const GraphEdit& edit, const std::optional<std::string>& location) {
  try {
    return ModelWriter(files, edit, location).write();
  } catch (const WireError&) {
    fail(ErrorCode::InvalidModel, "it is damaged in a part that running it would not read");
  }
}

}  // namespace whimbrel
