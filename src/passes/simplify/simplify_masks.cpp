// Masks and relative positions have an element for each query and key, so on long inputs every sweep over them counts.
#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

// |a - b| <= limit, a sliding window, without the two int64 tensors in between.
void fuse_distance(Graph& graph, Node& compare) {
  const Node* abs = made_by(compare.input(0), "Abs");
  const Node* sub = abs != nullptr ? made_by(abs->input(0), "Sub") : nullptr;
  if (sub == nullptr || sub->output()->facts.type != ElementType::Int64 || compare.input(1)->rank() != 0) return;
  const std::optional<Ints> limit = constant_ints(compare.input(1));
  if (!limit || limit->front() < 1 || abs->output()->readers() != 1 || sub->output()->readers() != 1) return;
  Edge* near =
      Builder(graph, compare)
          .add("whimbrel.Near", sub->inputs(), {{"distance", limit->front() - (compare.op == "Less" ? 1 : 0)}});
  near->producer->absorb(*abs);
  near->producer->absorb(*sub);
  graph.replace(compare.output(), near);
}

void drop_true(Graph& graph, Node& conjunction) {
  for (const int side : {0, 1}) {
    const Edge* truth = conjunction.input(side);
    Edge* other = conjunction.input(1 - side);
    if (!is_all_true(truth) || other->facts.type != ElementType::Bool || other->rank() < 0) continue;
    if (broadcasts_into(truth, *other->facts.shape)) return graph.replace(conjunction.output(), other);
  }
}

// Relative positions pick from the scores of every head with the same indices.
void share_indices(Graph& graph, Node& gather) {
  const Node* expand = made_by(gather.input(1), "Expand");
  if (expand == nullptr) return;
  Edge* result =
      Builder(graph, gather)
          .add("whimbrel.GatherElements", {gather.input(0), expand->input(0), expand->input(1)}, gather.attributes);
  result->producer->absorb(*expand);
  graph.replace(gather.output(), result);
}

}  // namespace

void simplify_masks(Graph& graph, const Registry& /*operators*/) {
  for (Node& node : graph.nodes()) {
    if (node.output() == nullptr) continue;
    if (is(&node, "LessOrEqual") || is(&node, "Less")) fuse_distance(graph, node);
    if (is(&node, "GatherElements")) share_indices(graph, node);
    if (is(&node, "And")) drop_true(graph, node);
  }
}

}  // namespace whimbrel
