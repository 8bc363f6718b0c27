#include "session/loading/graph_edit.h"

#include <map>

#include "model/onnx/build_graph.h"
#include "model/onnx/node_order.h"
#include "passes/optimize.h"

namespace whimbrel {
namespace {

constexpr int64_t kInitializersStandAlone = 4;

// Subgraphs are written unchanged, so what they capture must keep its name, as an output must.
GraphRequest request_for(const Model& model) {
  GraphRequest request;
  for (const ValueInfo& input : input_signature(model).overridable) request.overridden.push_back(input.name);
  for (const NodeProto& node : model.graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const std::string_view name : free_names(*attribute.graph)) request.exposed.emplace_back(name);
    }
  }
  return request;
}

class EditRecorder {
 public:
  EditRecorder(const Model& model, const GraphRequest& request) {
    for (const auto& initializer : model.graph.initializers) {
      written_.insert(initializer.first);
      edit_.dropped_initializers.insert(initializer.first);
    }
    if (model.metadata.ir_version < kInitializersStandAlone) {
      edit_.dropped_inputs = edit_.dropped_initializers;
      edit_.ir_version = kInitializersStandAlone;
    }
    for (const std::string& name : request.overridden) edit_.dropped_initializers.erase(name);
    for (const ValueInfo& output : model.graph.outputs) wanted_names_.push_back(output.name);
    wanted_names_.insert(wanted_names_.end(), request.exposed.begin(), request.exposed.end());
  }

  GraphEdit record(const Graph& graph) {
    for (size_t i = 0; i < wanted_names_.size(); ++i) {
      const Edge* edge = graph.outputs()[i];
      if (read(edge) != wanted_names_[i]) aliases_[edge].insert(wanted_names_[i]);
    }
    for (const Edge* output : graph.outputs()) {
      if (output->producer == nullptr) add_aliases(output);
    }
    for (const Node& node : graph.nodes()) {
      Strings inputs;
      for (int i = 0; i < node.explicit_inputs(); ++i) inputs.push_back(read(node.input(i)));
      edit_.nodes.push_back({node.origins.front()->index, std::move(inputs)});
      for (const Edge* output : node.outputs()) add_aliases(output);
    }
    return std::move(edit_);
  }

 private:
  std::string read(const Edge* edge) {
    if (edge == nullptr) return {};
    edit_.dropped_initializers.erase(edge->name);
    if (edge->constant && written_.insert(edge->name).second)
      edit_.new_initializers.emplace_back(edge->name, edge->constant);
    return edge->name;
  }

  void add_aliases(const Edge* edge) {
    const auto aliases = aliases_.extract(edge);
    if (aliases.empty()) return;
    for (const std::string& alias : aliases.mapped()) edit_.nodes.push_back({std::nullopt, Strings{edge->name}, alias});
  }

  GraphEdit edit_;
  Strings wanted_names_;
  std::set<std::string> written_;
  std::map<const Edge*, std::set<std::string>> aliases_;
};

}  // namespace

GraphEdit ordering_edit(const Model& model) {
  GraphEdit edit;
  for (const size_t index : running_order(model.graph.nodes)) edit.nodes.push_back({index});
  return edit;
}

GraphEdit optimizing_edit(Model model, const Limits& limits) {
  model.functions.clear();  // A call is then an operator that the passes know nothing of.
  const GraphRequest request = request_for(model);
  const std::unique_ptr<Graph> graph = build_graph(model, request, limits);
  optimize(
      *graph,
      {.operators = Registry::standard(), .limits = limits, .level = OptimizationLevel::Basic, .adds_no_nodes = true});
  return EditRecorder(model, request).record(*graph);
}

}  // namespace whimbrel
