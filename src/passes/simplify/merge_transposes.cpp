#include <algorithm>
#include <numeric>

#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

void swap_last_two(auto& values) { std::swap(values.end()[-1], values.end()[-2]); }

// PyTorch swaps the last two axes of a key by flattening the others, transposing, and restoring them.
Node* unwrap_flattened_swap(Graph& graph, Node& reshape) {
  const Node* transpose = made_by(reshape.input(0), "Transpose");
  const Node* flatten = transpose != nullptr ? made_by(transpose->input(0), "Reshape") : nullptr;
  if (flatten == nullptr || permutation_of(*transpose) != Ints{0, 2, 1} || flatten->input(0)->rank() < 2)
    return nullptr;
  Edge* source = flatten->input(0);
  Dims swapped = *source->facts.shape;
  const Dims& flat = *flatten->output()->facts.shape;
  if (!std::equal(flat.begin() + 1, flat.end(), swapped.end() - 2)) return nullptr;
  swap_last_two(swapped);
  if (reshape.output()->facts.shape != swapped) return nullptr;

  Ints order(swapped.size());
  std::iota(order.begin(), order.end(), 0);
  swap_last_two(order);
  Edge* result = Builder(graph, reshape).add("Transpose", {source}, {{"perm", order}});
  graph.replace(reshape.output(), result);
  return result->producer;
}

void merge_with_producer(Graph& graph, Node& node) {
  std::optional<Ints> order = permutation_of(node);
  if (!order) return;
  const Node* earlier = made_by(node.input(0), "Transpose");
  if (const std::optional<Ints> first = earlier != nullptr ? permutation_of(*earlier) : std::nullopt) {
    for (int64_t& axis : *order) axis = (*first)[axis];
    node.absorb(*earlier);
    node.set("perm", *order);
    graph.set_input(node, 0, earlier->input(0));
  }
  if (std::is_sorted(order->begin(), order->end())) graph.replace(node.output(), node.input(0));
}

}  // namespace

void merge_transposes(Graph& graph, const Registry& /*operators*/) {
  for (Node& node : graph.nodes()) {
    Node* transpose = is(&node, "Reshape") ? unwrap_flattened_swap(graph, node) : &node;
    if (is(transpose, "Transpose")) merge_with_producer(graph, *transpose);
  }
}

}  // namespace whimbrel
