// Two ways of not computing the positions of a sequence that nothing needs.
#include <algorithm>

#include "model/graph/builder.h"
#include "ops/transformer/fused_attention.h"
#include "passes/analysis/edges.h"
#include "passes/rows/padding_readers.h"
#include "passes/rows/passes.h"
#include "passes/rows/row_region.h"

namespace whimbrel {
namespace {

using namespace fused_attention;

// Each region costs a walk over the graph.
constexpr int kMostRegions = 4;

// Tells the values that are computed before a node.
IsReady ready_before(const Graph& graph, const Node& end) {
  std::unordered_set<const Node*> nodes{nullptr};
  for (auto node = graph.nodes().begin(); &*node != &end; ++node) nodes.insert(&*node);
  return [nodes = std::move(nodes)](const Edge* edge) { return nodes.contains(edge->producer); };
}

// The nodes, in running order, whose results reach nothing but the selection.
std::vector<Node*> nodes_feeding_only(Graph& graph, const Node& selection, const Registry& operators) {
  std::unordered_set<const Node*> members{&selection};
  const auto stays_inside = [&](const Edge* edge) {
    return edge != nullptr && edge->output_uses == 0 && !edge->uses.empty() &&
           std::all_of(edge->uses.begin(), edge->uses.end(), [&](Use use) { return members.contains(use.node); });
  };
  std::vector<Node*> found;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!std::all_of(node->outputs().begin(), node->outputs().end(), stays_inside)) continue;
    if (!works_by_position(*node, operators)) continue;
    members.insert(&*node);
    found.push_back(&*node);
  }
  std::reverse(found.begin(), found.end());
  return found;
}

bool narrow_to(Graph& graph, const Node& selection, const Registry& operators) {
  const auto positions = selected_positions(selection);
  if (!positions || selection.input(0)->readers() != 1 || selection.input(0)->producer == nullptr ||
      !works_by_position(*selection.input(0)->producer, operators))
    return false;
  std::vector<Node*> nodes = nodes_feeding_only(graph, selection, operators);
  nodes.erase(nodes.begin(), std::find_if(nodes.begin(), nodes.end(), is_weight_product));
  if (nodes.empty()) return true;
  Node& chooser = Builder(graph, *nodes[0])
                      .node("whimbrel.SlicedRows", {nodes[0]->input(0)},
                            {{"start", positions->first}, {"end", positions->second}}, 1);
  RowRegion region(graph, chooser, ready_before(graph, chooser));
  // A node that stays outside works by position too, so it does no harm that it reads other values elsewhere.
  for (Node* node : nodes) region.add_by_position(*node);
  return true;
}

Edge* mask_of(const Node& attention) { return attention.input(attention.input(kMask) != nullptr ? kMask : kKeep); }

// One mask of rank 4, and heads that lie side by side in each position of Q, K, V and the result.
bool can_take_packed_rows(const Node& node) {
  const Ints swapped{0, 2, 1, 3};
  return is(&node, "whimbrel.Attention") && node.input(kRanges) == nullptr && node.outputs().size() == 1 &&
         (node.input(kMask) == nullptr) != (node.input(kKeep) == nullptr) && mask_of(node)->rank() == 4 &&
         node.attribute("q_order", Ints()) == swapped && node.attribute("k_order", Ints()) == Ints{0, 2, 3, 1} &&
         node.attribute("v_order", Ints()) == swapped && node.attribute("output_order", Ints()) == swapped &&
         node.find("repeats") == nullptr;
}

bool mask_alike(const Node& a, const Node& b) {
  return mask_of(a) == mask_of(b) && a.attribute("fill", 0.0F) == b.attribute("fill", 0.0F) &&
         a.attribute<int64_t>("invert_keep", 0) == b.attribute<int64_t>("invert_keep", 0);
}

// The value that a self-attention projects to its Q, K and V, or null.
Edge* projected_value(const Node& attention, const Registry& operators) {
  Edge* source = nullptr;
  for (int i = 0; i < 3; ++i) {
    const Node* reshape = made_by(attention.input(i), "Reshape");
    const Node* product = reshape != nullptr ? reshape->input(0)->producer : nullptr;
    if (!is_weight_product(product) || !works_by_position(*product, operators) ||
        (i > 0 && product->input(0) != source))
      return nullptr;
    source = product->input(0);
  }
  return source;
}

// Restricts the row selection to skip only positions that no real position reads and that every mask hides.
void limit_to_unread(Graph& graph, Node& chooser, const PaddingReach& reach) {
  chooser.set("padding_is_read", reach.is_read);
  chooser.set("padding_is_returned", reach.is_returned);
  Floats values;
  for (const PaddingGuard& guard : reach.guards) {
    graph.set_input(chooser, chooser.inputs().size(), guard.mask);
    values.push_back(guard.value);
  }
  chooser.set("guard_values", values);
}

void skip_padding_from(Graph& graph, Node& first, Edge* source, const Registry& operators) {
  auto node = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), [&](const Node& one) {
                return &one == source->producer || &one == mask_of(first)->producer;
              }).base();
  Node& chooser = Builder(graph, *node)
                      .node("whimbrel.UnpaddedRows", {mask_of(first), source},
                            {*first.find("fill"), *first.find("invert_keep")}, 1);
  const IsReady is_ready = ready_before(graph, chooser);
  RowRegion region(graph, chooser, is_ready);
  const auto is_inside = [&](const Edge* edge) { return edge == source || region.makes(edge); };
  // After the last attention, a mask that hides the padding stays outside, where it finds the positions that it hides.
  auto attentions_left = std::count_if(node, graph.nodes().end(), can_take_packed_rows);
  const auto hides_padding = [&](const Node& reader) {
    for (int i = 0; attentions_left == 0 && i < reader.explicit_inputs(); ++i) {
      if (is_inside(reader.input(i)) && guard_of(reader, i, is_ready)) return true;
    }
    return false;
  };
  for (; node != graph.nodes().end(); ++node) {
    attentions_left -= can_take_packed_rows(*node) ? 1 : 0;
    if (std::none_of(node->inputs().begin(), node->inputs().end(), is_inside)) continue;
    if (is(&*node, "Reshape")) {
      region.add_reshape(*node);
    } else if (is(&*node, "Shape")) {
      region.add_shape(*node);
    } else if (can_take_packed_rows(*node) && mask_alike(*node, first)) {
      if (!region.makes(node->input(0)) || !region.makes(node->input(1)) || !region.makes(node->input(2))) continue;
      graph.set_input(*node, kRanges, region.ranges());
      region.add_aware(*node, 3);
    } else if (works_by_position(*node, operators) && !hides_padding(*node)) {
      region.add_by_position(*node);
    }
  }
  limit_to_unread(graph, chooser, trace_padding(graph, region.results(), operators, is_ready));
}

}  // namespace

void skip_unread_rows(Graph& graph, const Registry& operators) {
  int regions = 0;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend() && regions < kMostRegions; ++node)
    regions += narrow_to(graph, *node, operators) ? 1 : 0;
}

void skip_padded_rows(Graph& graph, const Registry& operators) {
  // A dynamic range covers the padding too.
  const auto finds_range = [](const Node& node) {
    return node.op.find("DynamicQuantize") != std::string::npos || node.op == "whimbrel.QuantizationRange";
  };
  if (std::any_of(graph.nodes().begin(), graph.nodes().end(), finds_range)) return;
  int regions = 0;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end() && regions < kMostRegions; ++node) {
    Edge* source = can_take_packed_rows(*node) ? projected_value(*node, operators) : nullptr;
    if (source == nullptr) continue;
    skip_padding_from(graph, *node, source, operators);
    ++regions;
  }
}

PackedRows packed_rows_of(const Graph& graph) {
  std::optional<PackedRows> found;
  for (const Node& node : graph.nodes()) {
    const bool is_packed = node.op == "whimbrel.Attention" && node.input(kRanges) != nullptr;
    if (!is_packed && node.op.ends_with("Attention")) return PackedRows::Never;
    if (node.op != "whimbrel.UnpaddedRows") continue;
    if (node.attribute<int64_t>("padding_is_read", 1) != 0) return PackedRows::Never;
    const bool is_returned = node.attribute<int64_t>("padding_is_returned", 1) != 0;
    found = is_returned ? PackedRows::WhenAsked : found.value_or(PackedRows::Always);
  }
  return found.value_or(PackedRows::Never);
}

}  // namespace whimbrel
