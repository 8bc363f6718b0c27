#include "passes/rows/padding_readers.h"

#include <algorithm>

#include "ops/linear/fused_epilogue.h"
#include "passes/analysis/edges.h"
#include "passes/batching/flow.h"
#include "passes/rows/row_region.h"

namespace whimbrel {
namespace {

// Longer chains between a mask and its use are not followed.
constexpr int kLongestMaskChain = 16;

std::optional<double> number(const Edge* edge) {
  return edge != nullptr && edge->constant ? batching::number_in(edge->constant->tensor()) : std::nullopt;
}

bool is_plain_number(ElementType type) {
  return type == ElementType::Float32 || type == ElementType::Bool || (is_integer(type) && bit_width(type) >= 8);
}

bool are_feature_axes(const std::optional<Ints>& axes, int rank) {
  return axes && !axes->empty() &&
         std::ranges::all_of(*axes, [&](int64_t axis) { return (axis < 0 ? axis + rank : axis) >= 2; });
}

// Whether a node only changes the axes that follow the batch and the length.
bool reshapes_features(const Node& node) {
  const Edge* in = node.input(0);
  if (!is(&node, node.op) || in == nullptr || in->rank() < 2 || node.output()->rank() < 2) return false;
  if (node.op == "Unsqueeze" || node.op == "Squeeze")
    return are_feature_axes(ints_argument(node, "axes", 1), std::max(in->rank(), node.output()->rank()));
  return node.op == "Reshape" &&
         std::equal(in->facts.shape->begin(), in->facts.shape->begin() + 2, node.output()->facts.shape->begin());
}

// One step of the arithmetic that exporters do on a mask: the input that is the mask, and what its value becomes.
std::optional<std::pair<int, double>> step_of_mask(const Node& node, double value) {
  if (!is(&node, node.op)) return std::nullopt;
  if (reshapes_features(node) || (node.op == "Expand" && node.input(0)->rank() == node.output()->rank()))
    return {{0, value}};
  if (node.op == "Cast" && (value == 0 || value == 1)) return {{0, value}};
  if (node.op == "Not") return {{0, value == 0 ? 1 : 0}};
  if (node.explicit_inputs() != 2 || node.input(0) == nullptr || node.input(1) == nullptr) return std::nullopt;
  const int side = number(node.input(0)) ? 1 : 0;
  const std::optional<double> other = number(node.input(1 - side));
  if (!other || node.input(side)->rank() != node.output()->rank()) return std::nullopt;
  const double a = side == 0 ? value : *other;
  const double b = side == 0 ? *other : value;
  if (node.op == "Equal") return {{side, a == b ? 1 : 0}};
  if (node.op == "Greater") return {{side, a > b ? 1 : 0}};
  if (node.op == "Less") return {{side, a < b ? 1 : 0}};
  return node.op == "Sub" && (*other == 0 || *other == 1) ? std::optional(std::pair{side, a - b}) : std::nullopt;
}

// The earliest ready value that makes `edge` come out as `wanted` by being 0 or 1.
std::optional<PaddingGuard> source_of(Edge* edge, double wanted, const IsReady& is_ready) {
  std::vector<Edge*> chain{edge};
  while (chain.size() < kLongestMaskChain && chain.back()->producer != nullptr) {
    const auto step = step_of_mask(*chain.back()->producer, 0);
    if (!step) break;
    chain.push_back(chain.back()->producer->input(step->first));
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (!is_ready(chain.back()) || chain.back()->rank() < 2 || !is_plain_number(chain.back()->facts.type)) continue;
    for (const float candidate : {0.0F, 1.0F}) {
      std::optional<double> value = candidate;
      for (auto later = chain.rbegin() + 1; value && later != chain.rend(); ++later) {
        const auto step = step_of_mask(*(*later)->producer, *value);
        value = step ? std::optional(step->second) : std::nullopt;
      }
      if (value == wanted) return PaddingGuard{chain.back(), candidate};
    }
  }
  return std::nullopt;
}

// Building a region leaves the original nodes in the graph until dead nodes are removed. Those must not count.
std::unordered_set<const Node*> live_nodes(const Graph& graph) {
  std::unordered_set<const Node*> live;
  for (const Edge* output : graph.outputs()) live.insert(output->producer);
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!live.contains(&*node)) continue;
    for (const Edge* input : node->inputs()) live.insert(input != nullptr ? input->producer : nullptr);
  }
  return live;
}

bool reads_no_padding(const Node& reader) {
  if (reader.op == "Shape" || reader.op == "Size") return true;
  // The nodes that select rows read only the shapes of their other inputs.
  if (reader.op == "whimbrel.SlicedRows") return true;
  if (reader.op != "whimbrel.PackRows") return selected_positions(reader) == std::pair<int64_t, int64_t>{0, 1};
  const Node& chooser = *reader.input(1)->producer;
  return chooser.op == "whimbrel.SlicedRows" && chooser.attribute<int64_t>("start", -1) == 0 &&
         chooser.attribute<int64_t>("end", -1) == 1;
}

// Whether each position of that input reaches the same position of the outputs, and no other.
bool keeps_positions(const Node& node, int input, const Registry& operators) {
  const OperatorEntry* entry = operators.find(node);
  const int rank = node.input(input) != nullptr ? node.input(input)->rank() : -1;
  if (entry == nullptr || !is(&node, node.op) || rank < 2) return false;
  if (entry->is_elementwise) return node.output()->rank() == rank;
  const auto has_feature_axis = [&](int64_t fallback) {
    return are_feature_axes(Ints{node.attribute("axis", fallback)}, rank);
  };
  if (node.op == "Concat") return has_feature_axis(0);
  if (is_weight_product(&node) || node.op == "MatMul") {
    const bool is_row_operand = input == 0 || (input == FusedEpilogue::kResidual && !is_product_group(&node));
    return is_row_operand && rank >= 3 && node.output()->rank() == rank;
  }
  if (input != 0) return false;
  if (node.op.starts_with("Reduce") || node.op == "Slice")
    return are_feature_axes(ints_argument(node, "axes", node.op == "Slice" ? 3 : 1), rank);
  if (node.op == "LayerNormalization" || node.op == "RMSNormalization" || node.op == "LpNormalization" ||
      node.op == "TopK")
    return has_feature_axis(-1) && node.output()->rank() == rank;
  if (node.op == "Softmax" || node.op == "LogSoftmax") return has_feature_axis(node.opset < 13 ? 1 : -1);
  if (node.op == "Gather" || node.op == "Split" || node.op == "ArgMax" || node.op == "ArgMin")
    return has_feature_axis(0);
  return node.op == "Identity" || reshapes_features(node) || (node.op == "Expand" && node.output()->rank() == rank);
}

}  // namespace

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

std::optional<PaddingGuard> guard_of(const Node& node, int padded, const IsReady& is_ready) {
  const bool selects = is(&node, "Where") && padded > 0;
  if (!selects && !is(&node, "Mul")) return std::nullopt;
  Edge* mask = node.input(selects ? 0 : 1 - padded);
  if (mask->rank() != node.output()->rank() || node.input(padded)->rank() != mask->rank()) return std::nullopt;
  return source_of(mask, selects && padded == 2 ? 1 : 0, is_ready);
}

PaddingReach trace_padding(const Graph& graph, std::unordered_set<const Edge*> padded, const Registry& operators,
                           const IsReady& is_ready) {
  PaddingReach reach;
  const std::unordered_set<const Node*> live = live_nodes(graph);
  for (const Node& node : graph.nodes()) {
    for (int input = 0; input < std::ssize(node.inputs()); ++input) {
      if (!padded.contains(node.inputs()[input]) || !live.contains(&node) || reads_no_padding(node)) continue;
      if (const std::optional<PaddingGuard> guard = guard_of(node, input, is_ready)) {
        reach.guards.push_back(*guard);
      } else if (keeps_positions(node, input, operators)) {
        for (const Edge* output : node.outputs()) {
          if (output != nullptr) padded.insert(output);
        }
      } else {
        return {.is_read = true};
      }
    }
  }
  reach.is_returned = std::ranges::any_of(graph.outputs(), [&](const Edge* output) { return padded.contains(output); });
  return reach;
}

}  // namespace whimbrel
