#include <cstring>
#include <unordered_map>

#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

// Exporters write the same axes and scalars again for each node. Larger constants are not worth comparing.
constexpr int64_t kLargestMergedConstant = 64;

// Builds a string of bytes that is the same exactly when the things added to it are.
class Key {
 public:
  template <class T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  void add(const Edge* edge) { add(reinterpret_cast<uintptr_t>(edge)); }
  void add(const std::string& text) {
    add(text.size());
    bytes += text;
  }
  template <class T>
  void add(const std::vector<T>& values) {
    add(values.size());
    for (const T& value : values) add(value);
  }
  void add(const TypeAttribute& value) {
    add(value.kind);
    add(value.type);
  }
  void add(const GraphPtr& graph) { add(reinterpret_cast<uintptr_t>(graph.get())); }
  void add(const ConstantPtr& constant) {
    const bool by_content = constant->size() <= kLargestMergedConstant && constant->type() != ElementType::String;
    add(by_content);
    if (!by_content) return add(reinterpret_cast<uintptr_t>(constant.get()));
    add(constant->type());
    add(Ints(constant->shape().begin(), constant->shape().end()));
    bytes.append(static_cast<const char*>(constant->tensor().raw_data()), constant->tensor().byte_size());
  }

  std::string bytes;
};

std::string key_of(const Node& node) {
  Key key;
  key.add(node.op);
  key.add(node.opset);
  key.add(node.inputs().size());
  for (const Edge* input : node.inputs()) {
    const bool is_constant = input != nullptr && input->constant;
    key.add(is_constant);
    is_constant ? key.add(input->constant) : key.add(input);
  }
  key.add(node.outputs().size());
  for (const Edge* output : node.outputs()) key.add(output != nullptr);
  for (const Attribute& attribute : node.attributes) {
    key.add(attribute.name);
    key.add(attribute.value.index());
    std::visit([&](const auto& value) { key.add(value); }, attribute.value);
  }
  return std::move(key.bytes);
}

}  // namespace

void merge_duplicates(Graph& graph, const Registry& operators) {
  std::unordered_map<std::string, const Node*> first_of_kind;
  for (const Node& node : graph.nodes()) {
    const OperatorEntry* entry = operators.find(node);
    if (entry == nullptr || entry->is_random) continue;
    const auto [first, is_new] = first_of_kind.try_emplace(key_of(node), &node);
    for (size_t i = 0; !is_new && i < node.outputs().size(); ++i) {
      if (node.output(i) != nullptr) graph.replace(node.output(i), first->second->output(i));
    }
  }
}

}  // namespace whimbrel
