#include "passes/analysis/inline_branch.h"

#include <unordered_map>

namespace whimbrel {

bool inline_known_branch(Graph& graph, Node& node) {
  if (node.op != "If") return false;
  const ConstantPtr condition = node.input(0)->constant;
  if (!condition || condition->type() != ElementType::Bool || condition->size() != 1) return false;
  const GraphPtr branch = *node.attribute<GraphPtr>(*condition->tensor().data<bool>() ? "then_branch" : "else_branch");
  if (branch->inputs().size() != node.captures || branch->outputs().size() != node.outputs().size()) return false;

  std::unordered_map<const Edge*, Edge*> outer{{nullptr, nullptr}};
  for (int i = 0; i < node.captures; ++i) outer[branch->inputs()[i]] = node.inputs()[node.explicit_inputs() + i];
  const auto bring_out = [&](const std::vector<Edge*>& edges) {
    std::vector<Edge*> copies;
    for (const Edge* edge : edges) {
      const auto [copy, is_new] = outer.try_emplace(edge);
      if (is_new)
        copy->second = edge->constant ? graph.add_constant(edge->constant, edge->name) : graph.add_edge(edge->name);
      copies.push_back(copy->second);
    }
    return copies;
  };

  for (Node& inner : branch->nodes()) {
    Node& copy = graph.insert(&node, inner.op, bring_out(inner.inputs()), bring_out(inner.outputs()));
    copy.opset = inner.opset;
    copy.captures = inner.captures;
    copy.attributes = std::move(inner.attributes);
    copy.origins = inner.origins;
  }
  const std::vector<Edge*> results = bring_out(branch->outputs());
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i) != nullptr) graph.replace(node.output(i), results[i]);
  }
  graph.erase(node);
  return true;
}

}  // namespace whimbrel
