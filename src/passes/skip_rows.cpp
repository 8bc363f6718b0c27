// Two ways of not computing the positions of a sequence that nothing needs.
#include <algorithm>

#include "model/builder.h"
#include "ops/linear/fused_attention.h"
#include "passes/edges.h"
#include "passes/passes.h"
#include "passes/row_region.h"

namespace whimbrel {
namespace {

using namespace fused_attention;

// Each region costs a walk over the graph.
constexpr int kMostRegions = 4;

std::unordered_set<const Node*> nodes_before(const Graph& graph, const Node& end) {
  std::unordered_set<const Node*> nodes{nullptr};
  for (auto node = graph.nodes().begin(); &*node != &end; ++node) nodes.insert(&*node);
  return nodes;
}

RowRegion open_region(Graph& graph, Node& chooser) {
  return {graph, chooser,
          [earlier = nodes_before(graph, chooser)](const Edge* edge) { return earlier.contains(edge->producer); }};
}

// The start and end of the positions that a Gather or Slice takes.
std::optional<std::pair<int64_t, int64_t>> selected_positions(const Node& node) {
  if ((!is(&node, "Gather") && !is(&node, "Slice")) || node.input(0)->rank() < 3) return std::nullopt;
  const auto is_positions = [&](int64_t axis) { return axis == 1 || axis == 1 - node.input(0)->rank(); };
  if (node.op == "Gather") {
    const std::optional<Ints> index = constant_ints(node.input(1));
    if (!index || index->size() != 1 || !is_positions(node.attribute<int64_t>("axis", 0))) return std::nullopt;
    return std::pair{index->front(),
                     index->front() == -1 || index->front() == INT64_MAX ? INT64_MAX : index->front() + 1};
  }
  const std::optional<Ints> starts = ints_argument(node, "starts", 1);
  const std::optional<Ints> ends = ints_argument(node, "ends", 2);
  const std::optional<Ints> axes = ints_argument(node, "axes", 3);
  if (!starts || !ends || !axes || starts->size() != 1 || ends->size() != 1 || axes->size() != 1) return std::nullopt;
  if (!is_positions(axes->front()) || (node.input(4) != nullptr && constant_ints(node.input(4)) != Ints{1}))
    return std::nullopt;
  return std::pair{starts->front(), ends->front()};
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
  RowRegion region = open_region(graph, chooser);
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

bool reads_first_position_only(const Node& reader) {
  if (reader.op == "Shape" || reader.is_unread()) return true;
  const Node* chooser = reader.op == "whimbrel.PackRows" ? reader.input(1)->producer : &reader;
  if (chooser->op == "whimbrel.SlicedRows")
    return chooser->attribute<int64_t>("start", -1) == 0 && chooser->attribute<int64_t>("end", -1) == 1;
  return selected_positions(reader) == std::pair<int64_t, int64_t>{0, 1};
}

void skip_padding_from(Graph& graph, Node& first, Edge* source, const Registry& operators) {
  auto node = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), [&](const Node& one) {
                return &one == source->producer || &one == mask_of(first)->producer;
              }).base();
  Node& chooser = Builder(graph, *node)
                      .node("whimbrel.UnpaddedRows", {mask_of(first), source},
                            {*first.find("fill"), *first.find("invert_keep")}, 1);
  RowRegion region = open_region(graph, chooser);
  const auto is_inside = [&](const Edge* edge) { return edge == source || region.makes(edge); };
  for (; node != graph.nodes().end(); ++node) {
    if (std::none_of(node->inputs().begin(), node->inputs().end(), is_inside)) continue;
    if (is(&*node, "Reshape")) {
      region.add_reshape(*node);
    } else if (is(&*node, "Shape")) {
      region.add_shape(*node);
    } else if (can_take_packed_rows(*node) && mask_alike(*node, first)) {
      if (!region.makes(node->input(0)) || !region.makes(node->input(1)) || !region.makes(node->input(2))) continue;
      graph.set_input(*node, kRanges, region.ranges());
      region.add_aware(*node, 3);
    } else if (works_by_position(*node, operators)) {
      region.add_by_position(*node);
    }
  }
  const auto hides_padding = [](const Edge* edge) {
    return edge->output_uses == 0 && std::all_of(edge->uses.begin(), edge->uses.end(),
                                                 [](Use use) { return reads_first_position_only(*use.node); });
  };
  chooser.set("padding_is_unread", std::ranges::all_of(region.results(), hides_padding));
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

}  // namespace whimbrel
