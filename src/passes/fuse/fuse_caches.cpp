// Gives attention the Concat nodes that append to its keys and values, so that one pass both reads and copies the past.
#include <algorithm>
#include <unordered_set>

#include "ops/transformer/fused_attention.h"
#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"

namespace whimbrel {
namespace {

bool reads_shape(Use use) { return is(use.node, "Shape") && use.node->attributes.empty(); }

// Exporters cut the mask to the length of the keys.
void read_shapes_from_parts(Graph& graph, const Node& concat) {
  for (const Use use : std::vector(concat.output()->uses)) {
    if (!reads_shape(use)) continue;
    use.node->op = "whimbrel.AppendedShape";
    for (const int part : {0, 1}) graph.set_input(*use.node, part, concat.input(part));
  }
}

// The Concat of a past and of new rows that makes this value, unless an earlier node needs more of it than its shape.
Node* appending_node(const Node& attention, int input, const std::unordered_set<const Node*>& earlier) {
  const Edge* present = attention.input(input);
  Node* concat = present->producer;
  if (!is(concat, "Concat") || concat->inputs().size() != 2 || present->rank() != 4 || present->output_uses == 0)
    return nullptr;
  const auto axis = concat->attribute<int64_t>("axis", 1);
  const auto is_too_early = [&](Use use) {
    return (earlier.contains(use.node) && !reads_shape(use)) || (use.node == &attention && use.index != input);
  };
  return (axis == 2 || axis == -2) && std::ranges::none_of(present->uses, is_too_early) ? concat : nullptr;
}

void take_caches(Graph& graph, Node& attention, const std::unordered_set<const Node*>& earlier) {
  const Ints& value_order = *attention.attribute<Ints>("v_order");
  if (attention.attribute("k_order", Ints()) != Ints{0, 1, 3, 2} || !std::ranges::is_sorted(value_order) ||
      attention.input(fused_attention::kRanges) != nullptr)
    return;
  Node* const concats[] = {appending_node(attention, 1, earlier), appending_node(attention, 2, earlier)};
  if (concats[0] == nullptr || concats[1] == nullptr) return;
  for (const int part : {0, 1}) {
    Node& concat = *concats[part];
    read_shapes_from_parts(graph, concat);
    graph.set_input(attention, 1 + part, concat.input(1));
    graph.set_input(attention, fused_attention::kPastKeys + part, concat.input(0));
    graph.set_output(attention, fused_attention::kPresentKeys + part, concat.output());
    attention.absorb(concat);
    graph.erase(concat);
  }
}

}  // namespace

void fuse_caches(Graph& graph, const Registry& /*operators*/) {
  std::unordered_set<const Node*> earlier;
  for (Node& node : graph.nodes()) {
    if (is(&node, "whimbrel.Attention")) take_caches(graph, node, earlier);
    earlier.insert(&node);
  }
}

}  // namespace whimbrel
