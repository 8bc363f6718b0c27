// Joins a depthwise convolution with the pointwise one that widens its input and the one that reads its result.
#include <algorithm>

#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"

namespace whimbrel {
namespace {

bool is_packed_conv(const Node* node) {
  return is(node, "whimbrel.Conv") && node->attribute<int64_t>("channels_last", 0) != 0 && node->input(1)->constant &&
         node->input(0)->rank() == node->input(1)->rank();
}

const Shape& filters_of(const Node& conv) { return conv.input(1)->constant->shape(); }

bool is_depthwise(const Node* node) {
  return is_packed_conv(node) && node->attribute<int64_t>("group", 1) == filters_of(*node)[0] &&
         filters_of(*node)[1] == 1 && filters_of(*node)[0] > 1;
}

bool is_pointwise(const Node* node) {
  if (!is_packed_conv(node) || node->attribute<int64_t>("group", 1) != 1) return false;
  const auto all_are = [&](const char* name, int64_t value) {
    return std::ranges::all_of(node->attribute(name, Ints()), [&](int64_t own) { return own == value; });
  };
  const Shape& filters = filters_of(*node);
  return element_count(filters) == filters[0] * filters[1] && all_are("strides", 1) && all_are("pads", 0);
}

bool feeds_only(const Node& first, const Node* second) {
  return first.input(FusedEpilogue::kResidual) == nullptr && first.output()->sole_reader() == second &&
         second->input(0) == first.output();
}

void merge(Graph& graph, const std::vector<Node*>& stages, const Node& depthwise) {
  Node& last = *stages.back();
  Node& fused = Builder(graph, last).node("whimbrel.SeparableConv", last.inputs(), {}, 0);
  graph.set_input(fused, 0, stages[0]->input(0));
  fused.origins = stages[0]->origins;
  fused.set("stages", std::ssize(stages));
  for (size_t i = 0; i < stages.size(); ++i) {
    const Node& stage = *stages[i];
    if (&stage == &depthwise) fused.set("depthwise", static_cast<int64_t>(i));
    for (const Attribute& attribute : stage.attributes) {
      if (attribute.name.starts_with("activation")) {
        fused.set(attribute.name + (&stage == &last ? "" : std::to_string(i)), attribute.value);
      } else if (&stage == &depthwise && attribute.name != "channels_last") {
        fused.set(attribute.name, attribute.value);
      }
    }
    for (int part = 0; part < 3 && &stage != &last; ++part)
      graph.set_input(fused, FusedEpilogue::kResidual + 1 + 3 * i + part, stage.input(1 + part));
    fused.absorb(stage);
  }
  graph.set_output(fused, 0, last.output());
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) graph.erase(**stage);
}

}  // namespace

void fuse_separable(Graph& graph, const Registry& /*operators*/) {
  std::vector<Node*> found;
  for (Node& node : graph.nodes()) {
    if (is_depthwise(&node)) found.push_back(&node);
  }
  for (Node* depthwise : found) {
    std::vector<Node*> stages;
    Node* before = depthwise->input(0)->producer;
    if (is_pointwise(before) && feeds_only(*before, depthwise)) stages.push_back(before);
    stages.push_back(depthwise);
    Node* after = depthwise->output()->sole_reader();
    if (is_pointwise(after) && feeds_only(*depthwise, after)) stages.push_back(after);
    if (stages.size() > 1) merge(graph, stages, *depthwise);
  }
}

}  // namespace whimbrel
