#include "model/onnx/build_graph.h"

#include <algorithm>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "base/function_ref.h"
#include "model/onnx/node_order.h"

namespace whimbrel {
namespace {

// From this IR version on, an initializer that is also an input is only that input's default.
constexpr int64_t kOverridableSince = 4;
constexpr int kNewestMlOpset = 5;

struct Scope;

// An attribute, and the scope in which the names inside it resolve.
struct BoundAttribute {
  const AttributeProto* proto;
  const Scope* scope;
};

// The names of one graph, or of one call of a function.
struct Scope {
  Graph& graph;
  const Opsets& opsets;
  int depth = 0;
  // Inside a function: its attributes, and the call.
  std::unordered_map<std::string_view, BoundAttribute> attributes = {};
  const Origin* call = nullptr;
  // Null for an omitted input of a function.
  std::unordered_map<std::string_view, Edge*> values = {};

  void define(const std::string& name, Edge* edge) {
    if (!values.emplace(name, edge).second)
      fail(ErrorCode::InvalidModel, "duplicate name: '{}' is defined twice", name);
  }

  Edge* find(std::string_view name, std::string_view role) const {
    const auto value = values.find(name);
    if (value == values.end()) fail(ErrorCode::InvalidModel, "nothing produces {} '{}'", role, name);
    return value->second;
  }
};

std::unordered_set<std::string_view> initializer_names(const GraphProto& graph) {
  std::unordered_set<std::string_view> names;
  for (const auto& initializer : graph.initializers) names.insert(initializer.first);
  return names;
}

Facts declared_facts(const ValueInfo& input, FunctionRef<Dim(const std::string&)> symbol_for, const Limits& limits) {
  Facts facts{input.kind, input.element_type};
  if (!input.shape) return facts;
  if (input.shape->size() > limits.max_rank) {
    fail(ErrorCode::LimitExceeded, "input '{}' has rank {}, which passes the limit of {} (max_rank)", input.name,
         input.shape->size(), limits.max_rank);
  }
  facts.shape.emplace();
  for (const Dimension& size : *input.shape) facts.shape->push_back(size.size >= 0 ? size.size : symbol_for(size.name));
  return facts;
}

class GraphBuilder {
 public:
  GraphBuilder(const Model& model, const Limits& limits) : model_(model), limits_(limits) {
    for (const FunctionProto& function : model.functions) {
      if (!functions_.emplace(FunctionKey{function.domain, function.name, function.overload}, &function).second) {
        fail(ErrorCode::InvalidModel, "function '{}.{}' is defined twice", function.domain, function.name);
      }
    }
  }

  std::unique_ptr<Graph> build(const GraphRequest& request) {
    auto graph = std::make_unique<Graph>(std::make_shared<Symbols>());
    Scope scope{*graph, model_.metadata.opsets};
    InputSignature inputs = input_signature(model_);
    for (const std::string& name : request.overridden) {
      const auto has_name = [&](const ValueInfo& input) { return input.name == name; };
      inputs.required.push_back(*std::find_if(inputs.overridable.begin(), inputs.overridable.end(), has_name));
    }
    std::map<std::string, Dim> named;
    const auto symbol_for = [&](const std::string& name) {
      const Dim fresh = graph->symbols()->fresh(name);
      return request.trust_dimension_names && !name.empty() ? named.emplace(name, fresh).first->second : fresh;
    };
    for (const ValueInfo& input : inputs.required) {
      add_input(input.name, scope)->facts = declared_facts(input, symbol_for, limits_);
    }
    fill(model_.graph, scope);
    for (const std::string& name : request.exposed) graph->add_output(scope.find(name, "output"));
    return graph;
  }

 private:
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

  static Edge* add_input(const std::string& name, Scope& scope) {
    Edge* edge = scope.graph.add_edge(name);
    scope.define(name, edge);
    scope.graph.add_input(edge);
    return edge;
  }

  // The scope already has the graph's inputs.
  void fill(const GraphProto& proto, Scope& scope) {
    // Of two with one name, the later counts.
    for (auto entry = proto.initializers.rbegin(); entry != proto.initializers.rend(); ++entry) {
      const auto& [name, constant] = *entry;
      if (!scope.values.contains(name)) scope.define(name, scope.graph.add_constant(constant, name));
    }
    add_nodes(proto.nodes, scope);
    for (const ValueInfo& output : proto.outputs) {
      Edge* edge = scope.find(output.name, "output");
      if (edge == nullptr) fail(ErrorCode::InvalidModel, "output '{}' is an omitted input of a function", output.name);
      scope.graph.add_output(edge);
    }
  }

  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope) {
    check_nesting(scope.depth, limits_);
    for (const size_t index : running_order(nodes)) {
      check_node_count(++nodes_, limits_);
      const NodeProto& proto = nodes[index];
      auto origin = std::make_shared<Origin>(Origin{proto.name,
                                                    proto.domain.empty() ? proto.type : proto.domain + "." + proto.type,
                                                    static_cast<int64_t>(index)});
      if (scope.call != nullptr) {
        const Origin& call = *scope.call;
        origin->name = (call.name.empty() ? call.op : call.name) + "/" + (proto.name.empty() ? proto.type : proto.name);
        origin->index = call.index;
      }
      try {
        add_node(proto, origin, scope);
      } catch (const Error& cause) {
        // The outermost node is enough for what nests too deep.
        if (scope.depth > 0 && cause.code() == ErrorCode::LimitExceeded) throw;
        fail(cause.code(), "{}: {}", origin->label(), cause.what());
      }
    }
  }

  void add_node(const NodeProto& proto, const std::shared_ptr<const Origin>& origin, Scope& scope) {
    std::vector<Edge*> inputs;
    inputs.reserve(proto.inputs.size());
    for (const std::string& name : proto.inputs)
      inputs.push_back(name.empty() ? nullptr : scope.find(name, "its input"));
    const auto attributes = bind_attributes(proto, scope);

    std::vector<Edge*> outputs;
    if (const auto function = functions_.find({proto.domain, proto.type, proto.overload});
        function != functions_.end()) {
      outputs = call(*function->second, inputs, attributes, *origin, scope);
      if (outputs.size() < proto.outputs.size()) {
        fail(ErrorCode::InvalidModel, "it has {} outputs, but the function has {}", proto.outputs.size(),
             outputs.size());
      }
    } else {
      for (const std::string& name : proto.outputs)
        outputs.push_back(name.empty() ? nullptr : scope.graph.add_edge(name));
      Node& node = scope.graph.insert(nullptr, origin->op, inputs, outputs);
      node.opset = opset_of(proto, *origin, scope);
      node.origins = {origin};
      set_attributes(node, attributes, scope);
    }
    for (size_t i = 0; i < proto.outputs.size(); ++i) {
      if (!proto.outputs[i].empty()) scope.define(proto.outputs[i], outputs[i]);
    }
  }

  int opset_of(const NodeProto& proto, const Origin& origin, const Scope& scope) const {
    // The private operators are listed since opset 1, so a model's node never matches one.
    if (origin.op.substr(0, origin.op.rfind('.')) == kPrivateDomain) return 0;
    for (const Opsets* opsets : {&scope.opsets, &model_.metadata.opsets}) {
      const auto version = opsets->find(proto.domain);
      if (version != opsets->end()) return static_cast<int>(std::min<int64_t>(version->second, INT32_MAX));
    }
    if (proto.domain.empty()) fail(ErrorCode::InvalidModel, "the model imports no opset for the default domain");
    // Tools often leave out the imports of other domains, and mean their newest versions.
    return proto.domain == "ai.onnx.ml" ? kNewestMlOpset : 1;
  }

  using NamedAttributes = std::vector<std::pair<std::string_view, BoundAttribute>>;

  // A reference to an attribute that the call does not give leaves the attribute out.
  static NamedAttributes bind_attributes(const NodeProto& proto, const Scope& scope) {
    NamedAttributes attributes;
    std::unordered_set<std::string_view> names;
    for (const AttributeProto& attribute : proto.attributes) {
      if (!names.insert(attribute.name).second)
        fail(ErrorCode::InvalidModel, "attribute '{}' is given twice", attribute.name);
      if (attribute.reference.empty()) {
        attributes.emplace_back(attribute.name, BoundAttribute{&attribute, &scope});
      } else if (scope.call == nullptr) {
        fail(ErrorCode::InvalidModel, "attribute '{}' refers to '{}' outside a function", attribute.name,
             attribute.reference);
      } else if (const auto given = scope.attributes.find(attribute.reference); given != scope.attributes.end()) {
        attributes.emplace_back(attribute.name, given->second);
      }
    }
    return attributes;
  }

  std::vector<Edge*> call(const FunctionProto& function, const std::vector<Edge*>& inputs,
                          const NamedAttributes& attributes, const Origin& origin, const Scope& caller) {
    if (!active_.insert(&function).second) fail(ErrorCode::InvalidModel, "function '{}' is recursive", origin.op);
    if (inputs.size() > function.inputs.size()) {
      fail(ErrorCode::InvalidModel, "it has {} inputs, but the function takes {}", inputs.size(),
           function.inputs.size());
    }
    Scope scope{caller.graph, function.opsets, caller.depth + 1, {attributes.begin(), attributes.end()}, &origin};
    for (const AttributeProto& fallback : function.defaults) {
      scope.attributes.emplace(fallback.name, BoundAttribute{&fallback, &scope});
    }
    for (size_t i = 0; i < function.inputs.size(); ++i)
      scope.define(function.inputs[i], i < inputs.size() ? inputs[i] : nullptr);
    add_nodes(function.nodes, scope);
    active_.erase(&function);

    std::vector<Edge*> outputs;
    for (const std::string& name : function.outputs) {
      outputs.push_back(scope.find(name, "the function's output"));
      if (outputs.back() == nullptr) fail(ErrorCode::InvalidModel, "the function returns its omitted input '{}'", name);
    }
    return outputs;
  }

  // All of a node's subgraphs capture the same outer values, in the same order.
  void set_attributes(Node& node, const NamedAttributes& attributes, const Scope& scope) {
    std::unordered_map<const Edge*, int> positions;
    for (const auto& [name, bound] : attributes) {
      if (!bound.proto->graph) continue;
      for (const std::string_view captured : free_names(*bound.proto->graph)) {
        if (&bound.scope->graph != &scope.graph) {
          fail(ErrorCode::UnsupportedOperator, "attribute '{}' captures '{}' through a function's subgraph", name,
               captured);
        }
        Edge* edge = bound.scope->find(captured, "the value that its subgraph captures,");
        if (edge == nullptr || !positions.emplace(edge, node.captures).second) continue;
        scope.graph.set_input(node, node.inputs().size(), edge);
        ++node.captures;
      }
    }
    for (const auto& [name, bound] : attributes) {
      node.attributes.push_back(
          {std::string(name), bound.proto->graph ? subgraph(bound, positions, scope.depth + 1) : bound.proto->value});
    }
  }

  GraphPtr subgraph(const BoundAttribute& attribute, const std::unordered_map<const Edge*, int>& positions, int depth) {
    const GraphProto& proto = *attribute.proto->graph;
    const Scope& outer = *attribute.scope;
    auto graph = std::make_shared<Graph>(outer.graph.symbols());
    Scope scope{*graph, outer.opsets, depth, outer.attributes, outer.call};
    const auto initializers = initializer_names(proto);
    for (const ValueInfo& input : proto.inputs) {
      if (model_.metadata.ir_version < kOverridableSince && initializers.contains(input.name)) continue;
      add_input(input.name, scope);
      graph->declared_inputs.push_back(input);
    }
    graph->declared_outputs = proto.outputs;
    const size_t declared = graph->inputs().size();
    for (size_t i = 0; i < positions.size(); ++i) graph->add_input(graph->add_edge());
    for (const std::string_view name : free_names(proto)) {
      const Edge* captured = outer.values.at(name);
      Edge* edge = captured == nullptr ? nullptr : graph->inputs()[declared + positions.at(captured)];
      if (edge != nullptr) edge->name = name;
      scope.values.emplace(name, edge);
    }
    fill(proto, scope);
    return graph;
  }

  const Model& model_;
  const Limits& limits_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  std::unordered_set<const FunctionProto*> active_;
  int64_t nodes_ = 0;
};

}  // namespace

InputSignature input_signature(const Model& model) {
  const auto initializers = initializer_names(model.graph);
  InputSignature signature;
  for (const ValueInfo& input : model.graph.inputs) {
    if (!initializers.contains(input.name)) {
      signature.required.push_back(input);
    } else if (model.metadata.ir_version >= kOverridableSince) {
      signature.overridable.push_back(input);
    }
  }
  return signature;
}

Strings node_output_names(const Model& model) {
  Strings names;
  for (const NodeProto& node : model.graph.nodes) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  std::erase(names, "");
  return names;
}

std::unique_ptr<Graph> build_graph(const Model& model, const GraphRequest& request, const Limits& limits) {
  return GraphBuilder(model, limits).build(request);
}

}  // namespace whimbrel
