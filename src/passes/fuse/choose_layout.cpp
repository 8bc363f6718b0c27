// Convolutions run channels-last. This pass turns each one round, and moves the Transpose after it down through every
// node that can work in that layout too, so that a region is converted only at its edges.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/quantized_edges.h"
#include "passes/fuse/passes.h"

namespace whimbrel {
namespace {

// Moves the second of a list's values for each axis to the end.
template <class List>
List to_last(List list) {
  std::rotate(list.begin() + 1, list.begin() + 2, list.end());
  return list;
}

Ints axes_up_to(int rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints to_first_order(int rank) {
  Ints order = axes_up_to(rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

// Where channels-first axes are in the other layout; nothing if one is out of range.
std::optional<Ints> moved_axes(std::optional<Ints> axes, int rank) {
  const Ints positions = to_first_order(rank);
  for (size_t i = 0; axes && i < axes->size(); ++i) {
    int64_t& axis = (*axes)[i];
    if (axis < -rank || axis >= rank) return std::nullopt;
    axis = positions[axis < 0 ? axis + rank : axis];
  }
  return axes;
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::any_of(ops.begin(), ops.end(), [&](std::string_view op) { return is(&node, op); });
}

bool spans_whole_tensor(const Node& node) {
  return is_one_of(node, {"DynamicQuantizeLinear", "whimbrel.QuantizationRange"}) && node.find("per_row") == nullptr &&
         std::find(node.outputs().begin(), node.outputs().end(), nullptr) == node.outputs().end();
}

class LayoutChooser {
 public:
  LayoutChooser(Graph& graph, const Registry& operators) : graph_(graph), operators_(operators) {}

  void visit(Node& node) {
    if (node.inputs().empty() || node.input(0) == nullptr || node.output() == nullptr || !node.refusal.empty()) return;
    if (is_one_of(node, {"whimbrel.Conv", "whimbrel.ConvTranspose", "whimbrel.IntegerConv"})) return turn_conv(node);
    const OperatorEntry* entry = operators_.find(node);
    if (entry != nullptr && entry->is_elementwise && is(&node, node.op)) return turn_elementwise(node);
    if (is(&node, "Concat")) return turn_concat(node);
    if (!channels_last_.contains(node.input(0))) return;

    const int rank = node.input(0)->rank();
    if (constant_format(&node) || spans_whole_tensor(node)) return static_cast<void>(finish(node, {0}, rank));
    const auto keeps_rank = [&](const Edge* output) { return output != nullptr && output->rank() == rank; };
    if (is_one_of(node, {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"})) return turn_reduction(node);
    if (!std::all_of(node.outputs().begin(), node.outputs().end(), keeps_rank)) return;
    if (is(&node, "Split")) return turn_split(node);
    if (is(&node, "Slice")) return turn_slice(node);
    if (is(&node, "Pad")) return turn_pad(node);
    if (is_one_of(node, {"Resize", "Upsample"})) return turn_resize(node);
    if (is_one_of(node, {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization"}) &&
        node.outputs().size() == 1 && is_float(node.input(0))) {
      finish(node, {0}, rank, "whimbrel." + node.op);
    }
  }

 private:
  // The edge in channels-last form, converted here if it is not at hand.
  Edge* channels_last(Edge* edge, Node& reader, int rank) {
    if (edge == nullptr || (edge->constant && edge->constant->size() == 1)) return edge;
    if (const auto known = channels_last_.find(edge); known != channels_last_.end() && edge->rank() == rank)
      return known->second;
    if (edge->rank() == 0) return edge;
    Builder builder(graph_, reader);
    if (edge->rank() > 0 && edge->rank() < rank)
      edge = builder.add("Unsqueeze", {edge, builder.ints(axes_up_to(rank - edge->rank()))});
    return builder.add("Transpose", {edge}, {{"perm", to_last(axes_up_to(rank))}});
  }

  // Replaces the node by one that reads those inputs channels-last, with a Transpose back after each output.
  Node& finish(Node& node, const std::vector<int>& data_inputs, int rank, const std::string& op = {}) {
    std::vector<Edge*> inputs = node.inputs();
    for (const int index : data_inputs) inputs[index] = channels_last(inputs[index], node, rank);
    Builder builder(graph_, node);
    Node& result =
        builder.node(op.empty() ? node.op : op, inputs, node.attributes, static_cast<int>(node.outputs().size()));
    if (op.empty()) result.opset = node.opset;
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      Edge* original = node.output(i);
      Edge* output = result.output(i);
      if (original->rank() != rank) {
        graph_.set_output(result, i, original);
        continue;
      }
      output->facts = {ValueKind::Tensor, original->facts.type, to_last(*original->facts.shape)};
      graph_.set_output(builder.node("Transpose", {output}, {{"perm", to_first_order(rank)}}, 0), 0, original);
      channels_last_[original] = output;
    }
    graph_.erase(node);
    return result;
  }

  void turn_conv(Node& node) {
    const int rank = node.input(1)->rank();
    if (node.input(0)->rank() != rank || node.output()->rank() != rank) return;
    finish(node, {0, FusedEpilogue::kResidual}, rank).set("channels_last", 1);
  }

  static std::vector<int> all_inputs(const Node& node) {
    const Ints indices = axes_up_to(node.explicit_inputs());
    return {indices.begin(), indices.end()};
  }

  bool reads_channels_last_input(const Node& node) const {
    const int rank = node.output()->rank();
    const auto has_rank = [](const Edge* edge) { return edge == nullptr || edge->rank() >= 0; };
    const auto is_turned = [&](const Edge* edge) { return channels_last_.contains(edge) && edge->rank() == rank; };
    return node.outputs().size() == 1 && std::all_of(node.inputs().begin(), node.inputs().end(), has_rank) &&
           std::any_of(node.inputs().begin(), node.inputs().end(), is_turned);
  }

  void turn_elementwise(Node& node) {
    // Before opset 7, PRelu matches a slope to the channels by its length.
    if (!reads_channels_last_input(node) || (node.op == "PRelu" && node.opset < 7)) return;
    finish(node, all_inputs(node), node.output()->rank());
  }

  void turn_concat(Node& node) {
    if (!reads_channels_last_input(node)) return;
    const int rank = node.output()->rank();
    const std::optional<Ints> axis = moved_axes(Ints{node.attribute<int64_t>("axis", 1)}, rank);
    if (axis) finish(node, all_inputs(node), rank).set("axis", axis->front());
  }

  void turn_split(Node& node) {
    const int rank = node.input(0)->rank();
    const std::optional<Ints> axis = moved_axes(Ints{node.attribute<int64_t>("axis", 0)}, rank);
    if (axis) finish(node, {0}, rank).set("axis", axis->front());
  }

  // Writes a list where the node has it: as an attribute in older opsets, and otherwise as an input.
  void set_list(Node& node, const char* attribute, int input, const Ints& values) {
    if (node.find(attribute) != nullptr) return node.set(attribute, values);
    Builder builder(graph_, node);
    const bool narrow = node.input(input)->facts.type == ElementType::Int32;
    Edge* list = builder.ints(values);
    graph_.set_input(node, input, narrow ? builder.add("CastLike", {list, node.input(input)}) : list);
  }

  void turn_slice(Node& node) {
    const int rank = node.input(0)->rank();
    const std::optional<Ints> axes = moved_axes(ints_argument(node, "axes", 3), rank);
    if (axes) set_list(finish(node, {0}, rank), "axes", 3, *axes);
  }

  void turn_reduction(Node& node) {
    const int rank = node.input(0)->rank();
    const std::optional<Ints> axes = moved_axes(ints_argument(node, "axes", 1), rank);
    if (!axes || axes->empty() || node.output()->rank() < 0) return;
    // Without its spatial axes, or without its channels, a tensor is the same in both layouts.
    const auto reduces = [&](int64_t axis) { return std::find(axes->begin(), axes->end(), axis) != axes->end(); };
    const Ints spatial = axes_up_to(rank - 1);
    const bool same_order = reduces(rank - 1) || std::all_of(spatial.begin() + 1, spatial.end(), reduces);
    if (node.output()->rank() == rank || same_order) set_list(finish(node, {0}, rank), "axes", 1, *axes);
  }

  // The positions that put a list of one or two values for each axis in channels-last order.
  static Ints list_order(int rank, int values_per_axis) {
    Ints order;
    for (int part = 0; part < values_per_axis; ++part) {
      for (const int64_t axis : to_last(axes_up_to(rank))) order.push_back(part * rank + axis);
    }
    return order;
  }

  static bool has_length(const Edge* list, int64_t length) { return list->facts.shape == Dims{length}; }

  void reorder_input(Node& node, int input, const Ints& order) {
    Builder builder(graph_, node);
    graph_.set_input(node, input, builder.add("Gather", {node.input(input), builder.ints(order)}));
  }

  void turn_pad(Node& node) {
    const int rank = node.input(0)->rank();
    const Ints order = list_order(rank, 2);
    if (const Ints* given = node.attribute<Ints>("pads")) {
      if (given->size() != order.size()) return;
      Ints pads;
      for (const int64_t position : order) pads.push_back((*given)[position]);
      finish(node, {0}, rank).set("pads", pads);
    } else if (node.input(1) != nullptr && node.input(3) == nullptr) {
      reorder_input(finish(node, {0}, rank), 1, order);
    }
  }

  void turn_resize(Node& node) {
    const int rank = node.input(0)->rank();
    const bool crops = node.attribute<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize";
    if (crops || node.find("axes") != nullptr || node.find("scales") != nullptr || node.inputs().size() < 2) return;
    // The scales or the sizes: whichever is present and not empty.
    int list = node.explicit_inputs() - 1;
    while (list > 1 && (node.input(list) == nullptr || has_length(node.input(list), 0))) --list;
    if (node.input(list) == nullptr || !has_length(node.input(list), rank)) return;
    reorder_input(finish(node, {0}, rank), list, list_order(rank, 1));
  }

  Graph& graph_;
  const Registry& operators_;
  // The channels-last twin of each edge that a Transpose of ours makes.
  std::unordered_map<const Edge*, Edge*> channels_last_;
};

}  // namespace

void choose_layout(Graph& graph, const Registry& operators) {
  LayoutChooser chooser(graph, operators);
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) chooser.visit(*next++);
}

}  // namespace whimbrel
