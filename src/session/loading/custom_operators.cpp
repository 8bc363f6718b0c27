#include "session/loading/custom_operators.h"

#include <algorithm>
#include <functional>

namespace whimbrel {
namespace {

std::string claimed_name(const std::string& op) { return std::string(kCustomPrefix) + op; }

void for_each_tensor(const Value& value, FunctionRef<void(const Tensor&)> visit) {
  if (value.kind() == ValueKind::Tensor) visit(value.tensor());
  if (value.kind() == ValueKind::Map) {
    visit(value.map_keys());
    visit(value.map_values());
  }
  if (value.kind() != ValueKind::Sequence) return;
  for (const Value& item : value.items()) for_each_tensor(item, visit);
}

class CustomCall final : public KernelCall {
 public:
  CustomCall(Call& io, const std::vector<std::shared_ptr<const Subgraph>>& graphs, bool checks_memory)
      : io_(io), graphs_(graphs), checks_memory_(checks_memory) {
    for (int i = 0; i < io.inputs(); ++i) note(inputs_.emplace_back(io.has_input(i) ? io.value(i) : Value()));
  }

  const std::vector<Value>& inputs() const override { return inputs_; }
  void check_stop() const override { io_.compute().check_stop(); }
  void parallel_for(int64_t count, const std::function<void(int64_t)>& body) const override {
    io_.compute().parallel_for(count, [&](int64_t task, int /*thread*/) { body(task); });
  }

  Tensor allocate(ElementType type, Shape shape) override {
    Tensor tensor = io_.temporary(type, std::move(shape));
    note(tensor);
    return tensor;
  }

  std::vector<Value> run(const PreparedGraph& graph, std::vector<Value> inputs) override {
    if (std::find(graphs_.begin(), graphs_.end(), graph.plan) == graphs_.end()) {
      fail(ErrorCode::InvalidArgument, "a kernel can run only the graphs of its own node");
    }
    std::vector<Value> outputs(graph.output_names.size());
    graph.plan->run(io_, inputs, outputs);
    for (const Value& output : outputs) note(output);
    return outputs;
  }

  // By address, because a tensor that has been through another language has another owner.
  void check_memory(const Value& output, size_t index) const {
    if (!checks_memory_) return;
    for_each_tensor(output, [&](const Tensor& tensor) {
      const auto address = reinterpret_cast<uintptr_t>(tensor.raw_data());
      const auto holds = [&](const auto& range) { return address >= range.first && address < range.second; };
      if (tensor.size() == 0 || tensor.type() == ElementType::String ||
          std::any_of(known_.begin(), known_.end(), holds))
        return;
      fail(ErrorCode::InvalidArgument,
           "output {} did not come from the session's allocator; take it from the call's allocate, or switch "
           "check_allocator off",
           index);
    });
  }

 private:
  void note(const Value& value) {
    if (!checks_memory_) return;
    for_each_tensor(value, [&](const Tensor& tensor) {
      const auto address = reinterpret_cast<uintptr_t>(tensor.raw_data());
      known_.emplace_back(address, address + tensor.byte_size());
    });
  }

  Call& io_;
  const std::vector<std::shared_ptr<const Subgraph>>& graphs_;
  const bool checks_memory_;
  std::vector<Value> inputs_;
  std::vector<std::pair<uintptr_t, uintptr_t>> known_;
};

Strings names_of(const std::vector<ValueInfo>& values) {
  Strings names;
  for (const ValueInfo& value : values) names.push_back(value.name);
  return names;
}

void describe(const Facts& facts, ValueInfo& info) {
  info.kind = facts.kind;
  info.element_type = facts.type;
  if (!facts.shape) return;
  info.shape.emplace();
  for (const Dim size : *facts.shape) info.shape->push_back({size.is_number() ? size.number() : -1});
}

struct ToPublic {
  AttributeValue operator()(const ConstantPtr& constant) const { return constant->tensor(); }
  AttributeValue operator()(const TypeAttribute& type) const { return static_cast<int64_t>(type.type); }
  AttributeValue operator()(const GraphPtr& graph) const {
    return PreparedGraph{names_of(graph->declared_inputs), names_of(graph->declared_outputs), nullptr};
  }
  AttributeValue operator()(const auto& plain) const { return plain; }
};

class Custom final : public Operator {
 public:
  Custom(Attributes& attributes, CustomOperator definition, bool checks_memory)
      : definition_(std::move(definition)), checks_memory_(checks_memory) {
    const Node& node = attributes.whole_node();
    node_ = {node.origins.front()->name, node.opset, attributes.inputs(), attributes.outputs(), {}};
    for (const Attribute& attribute : node.attributes)
      node_.attributes.emplace(attribute.name, std::visit(ToPublic(), attribute.value));
    // An edge that a pass has made may have no name, and is present all the same.
    const auto name_of = [](const Edge* edge) { return edge == nullptr ? "" : edge->name.empty() ? "?" : edge->name; };
    for (int i = 0; i < node_.inputs; ++i) node_.input_infos.push_back({.name = name_of(node.input(i))});
    for (int i = 0; i < node_.outputs; ++i) node_.output_names.push_back(name_of(node.output(i)));
  }

  void infer(Inference& io) const override {
    for (size_t i = 0; i < definition_.output_types.size(); ++i)
      io.set_type(static_cast<int>(i), definition_.output_types[i]);
  }

  void prepare(Preparation& load) override {
    for (auto& [name, value] : node_.attributes) {
      if (auto* graph = std::get_if<PreparedGraph>(&value)) graph->plan = graphs_.emplace_back(load.subgraph(name));
    }
    for (int i = 0; i < node_.inputs; ++i) {
      const bool is_given = !node_.input_infos[i].name.empty();
      if (is_given) describe(load.facts(i), node_.input_infos[i]);
      node_.constant_inputs.push_back(is_given && load.constant(i) != nullptr ? Value(load.constant(i)->tensor())
                                                                              : Value());
    }
    kernel_ = definition_.make(node_);
    if (!kernel_) fail(ErrorCode::InvalidArgument, "the custom operator made no kernel");
    node_ = {};
  }

  void run(Call& io) const override {
    CustomCall call(io, graphs_, checks_memory_);
    std::vector<Value> outputs = kernel_(call);
    if (outputs.size() != io.outputs()) {
      fail(ErrorCode::InvalidArgument, "its kernel returned {} values, but the node has {} outputs", outputs.size(),
           io.outputs());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      check_type(outputs[i], i);
      call.check_memory(outputs[i], i);
      io.set_output(static_cast<int>(i), std::move(outputs[i]));
    }
  }

 private:
  void check_type(const Value& output, size_t index) const {
    if (index >= definition_.output_types.size() || output.tensor().type() == definition_.output_types[index]) return;
    fail(ErrorCode::InvalidArgument, "its kernel returned {} for output {}, but was registered with {}",
         output.tensor().type(), index, definition_.output_types[index]);
  }

  CustomOperator definition_;
  bool checks_memory_;
  KernelNode node_;
  std::vector<std::shared_ptr<const Subgraph>> graphs_;
  Kernel kernel_;
};

}  // namespace

SessionOperators::SessionOperators(const SessionOptions& options) {
  if (!options.custom_operators.empty()) extended_ = Registry::standard();
  for (const CustomOperator& custom : options.custom_operators) {
    const std::string op =
        custom.domain.empty() || custom.domain == "ai.onnx" ? custom.type : custom.domain + "." + custom.type;
    if (!custom.make) fail(ErrorCode::InvalidArgument, "custom operator {} has no function to make its kernel", op);
    if (extended_->lines().contains(claimed_name(op)))
      fail(ErrorCode::InvalidArgument, "custom operator {} is registered twice", op);
    // A custom kernel may have state or side effects. Marking it random() keeps passes from folding or merging it.
    extended_->add<Custom>(claimed_name(op), since(0), custom, options.allocator && options.check_allocator)
        .inputs(0, kAnyNumber)
        .dynamic()
        .random();
  }
}

void SessionOperators::claim_nodes(Graph& graph) const {
  if (!extended_) return;
  for (Node& node : graph.nodes()) {
    if (extended_->lines().contains(claimed_name(node.op))) node.op = claimed_name(node.op);
    for (Graph* inner : node.subgraphs()) claim_nodes(*inner);
  }
}

}  // namespace whimbrel
