#include <algorithm>

#include "passes/analysis/edges.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

bool keeps_shape(const Node& node) {
  const std::optional<Dims>& before = node.input(0)->facts.shape;
  return before && before == node.output()->facts.shape;
}

bool is_inference_dropout(const Node& node) {
  if (!is(&node, "Dropout") || (node.output(1) != nullptr && node.output(1)->readers() > 0)) return false;
  const Edge* training = node.input(2);
  if (training == nullptr) return true;
  const ConstantPtr& mode = training->constant;
  return mode && mode->type() == ElementType::Bool && mode->size() == 1 && !*mode->tensor().data<bool>();
}

// The input that a node passes on unchanged, or null.
Edge* passed_through(const Node& node) {
  Edge* input = node.input(0);
  if (input == nullptr || node.output() == nullptr) return nullptr;
  if (is(&node, "Identity") || is_inference_dropout(node)) return input;
  if (is(&node, "Cast") || is(&node, "CastLike")) {
    return input->facts.type != ElementType::Undefined && input->facts.type == node.output()->facts.type ? input
                                                                                                         : nullptr;
  }
  if (is(&node, "Reshape") || is(&node, "Expand") || is(&node, "Flatten")) return keeps_shape(node) ? input : nullptr;
  if (is(&node, "Concat") && node.inputs().size() == 1) return keeps_shape(node) ? input : nullptr;
  if ((is(&node, "Mul") || is(&node, "Div")) && is_float(input) && scalar_beside(node.input(1), input) == 1.0F)
    return input;
  return nullptr;
}

}  // namespace

void remove_identities(Graph& graph, const Registry& /*operators*/) {
  for (Node& node : graph.nodes()) {
    if (Edge* input = passed_through(node)) graph.replace(node.output(), input);
  }
}

}  // namespace whimbrel
