#include <algorithm>

#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

void drop_unread_captures(Graph& graph, Node& node) {
  const std::vector<Graph*> subgraphs = node.subgraphs();
  for (int back = 1; back <= node.captures; ++back) {
    const auto reads = [&](const Graph* inner) { return inner->inputs().end()[-back]->readers() > 0; };
    if (std::any_of(subgraphs.begin(), subgraphs.end(), reads)) continue;
    Edge* outer = node.inputs().end()[-back];
    graph.set_input(node, node.inputs().size() - back, nullptr);
    if (outer != nullptr && outer->readers() == 0) outer->constant.reset();
  }
}

}  // namespace

void remove_dead_nodes(Graph& graph, const Registry& /*operators*/) {
  for (auto next = graph.nodes().end(); next != graph.nodes().begin();) {
    Node& node = *std::prev(next);
    if (node.is_unread()) {
      graph.erase(node);
      continue;
    }
    if (node.captures > 0) drop_unread_captures(graph, node);
    --next;
  }
}

}  // namespace whimbrel
