#include "model/onnx/outline.h"

#include "model/graph/graph.h"

namespace whimbrel {
namespace {

void hollow_out(ConstantPtr& constant) {
  if (!constant->is_small()) constant = Constant::without_data(constant->type(), constant->shape());
}

void hollow_out(GraphProto& graph);

void hollow_out(std::vector<AttributeProto>& attributes) {
  for (AttributeProto& attribute : attributes) {
    if (auto* constant = std::get_if<ConstantPtr>(&attribute.value)) hollow_out(*constant);
    if (!attribute.graph) continue;
    const auto graph = std::make_shared<GraphProto>(*attribute.graph);
    hollow_out(*graph);
    attribute.graph = graph;
  }
}

void hollow_out(std::vector<NodeProto>& nodes) {
  for (NodeProto& node : nodes) {
    const bool classifies = node.type.ends_with("Classifier");
    if (node.domain == "ai.onnx.ml" &&
        (classifies || node.type.ends_with("Regressor") || node.type == "TreeEnsemble")) {
      node.domain = kPrivateDomain;
      node.type = (classifies ? kOutlinedClassifier : kOutlinedRegressor).substr(kPrivateDomain.size() + 1);
      node.attributes = std::vector<AttributeProto>();
    }
    hollow_out(node.attributes);
  }
}

void hollow_out(GraphProto& graph) {
  for (auto& initializer : graph.initializers) hollow_out(initializer.second);
  hollow_out(graph.nodes);
}

}  // namespace

Model outline_of(Model model) {
  model.constants = std::vector<ConstantPtr>();
  hollow_out(model.graph);
  for (FunctionProto& function : model.functions) {
    hollow_out(function.nodes);
    hollow_out(function.defaults);
  }
  return model;
}

}  // namespace whimbrel
