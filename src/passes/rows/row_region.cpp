#include "passes/rows/row_region.h"

#include <algorithm>

#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/quant/block_matmul.h"
#include "passes/analysis/edges.h"

namespace whimbrel {
namespace {

std::pair<Dim, Dim> leading_sizes(const Edge* edge) { return {(*edge->facts.shape)[0], (*edge->facts.shape)[1]}; }

bool is_variable(const Edge* edge) { return edge != nullptr && !edge->constant; }

}  // namespace

bool is_product_group(const Node* node) { return is(node, "whimbrel.MatMulGroup") || is(node, kBlockMatMulGroup); }

bool is_weight_product(const Node* node) {
  if (!is(node, "whimbrel.MatMul")) return is_product_group(node) || is(node, kBlockMatMul);
  return node->input(1)->rank() == 2 && node->attribute<int64_t>("transA", 0) == 0;
}

bool works_by_position(const Node& node, const Registry& operators) {
  const OperatorEntry* entry = operators.find(node);
  if (entry == nullptr || !is(&node, node.op) || !is_float(node.output())) return false;
  const int rank = node.output()->rank();
  const bool is_group = is_product_group(&node);
  const bool is_product = is_weight_product(&node);
  const bool is_norm = is(&node, "LayerNormalization") || is(&node, "RMSNormalization");
  const auto axis = node.attribute<int64_t>("axis", -1);
  if (rank < 3 || (!is_group && node.outputs().size() > 1)) return false;
  if (is_norm ? (axis < 0 ? axis + rank : axis) < 2 : !is_product && !entry->is_elementwise) return false;

  for (int i = 0; i < node.explicit_inputs(); ++i) {
    const Edge* input = node.input(i);
    if (input == nullptr) continue;
    const bool is_parameter = i > 0 && (is_norm || (is_product && (is_group || i != FusedEpilogue::kResidual)));
    if (input->constant) {
      if (input->rank() > rank - 2 && !(is_parameter && is_product)) return false;
      if (i == 0 && !entry->is_elementwise) return false;
      continue;
    }
    if (is_parameter || input->rank() != rank || !is_float(input)) return false;
    const auto [batch, length] = leading_sizes(input);
    if ((batch == 1) != (leading_sizes(node.output()).first == 1) || length == 1) return false;
  }
  return true;
}

RowRegion::RowRegion(Graph& graph, Node& chooser, std::function<bool(const Edge*)> is_ready)
    : graph_(graph),
      chooser_(chooser),
      is_ready_(std::move(is_ready)),
      assumed_{leading_sizes(chooser.inputs().back())},
      packed_batch_(graph.symbols()->fresh()),
      packed_length_(graph.symbols()->fresh()) {}

bool RowRegion::assumes_sizes_of(const Edge* edge) const {
  return std::find(assumed_.rbegin(), assumed_.rend(), leading_sizes(edge)) != assumed_.rend();
}

void RowRegion::check_in_runs(Edge* edge) {
  if (assumes_sizes_of(edge)) return;
  assumed_.push_back(leading_sizes(edge));
  graph_.set_input(chooser_, chooser_.inputs().size(), edge);
}

Edge* RowRegion::like(const Edge* plain) {
  Edge* edge = graph_.add_edge();
  edge->facts = plain->facts;
  (*edge->facts.shape)[0] = packed_batch_;
  (*edge->facts.shape)[1] = packed_length_;
  return packed_[plain] = edge;
}

Edge* RowRegion::packed(Edge* plain, Node& reader) {
  if (const auto known = packed_.find(plain); known != packed_.end()) return known->second;
  check_in_runs(plain);
  Edge* edge = like(plain);
  graph_.set_output(Builder(graph_, reader).node("whimbrel.PackRows", {plain, ranges()}, {}, 0), 0, edge);
  return edge;
}

// Inserts a packed copy of the node before the original, whose position then serves for the UnpackRows nodes.
void RowRegion::move_outputs(Node& node) {
  Builder builder(graph_, node);
  Node& moved = builder.node(node.op, node.inputs(), node.attributes, 0);
  moved.opset = node.opset;
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    Edge* plain = node.output(i);
    if (plain == nullptr) continue;
    if (!assumes_sizes_of(plain)) assumed_.push_back(leading_sizes(plain));
    graph_.set_output(moved, i, like(plain));
    graph_.set_output(builder.node("whimbrel.UnpackRows", {moved.output(i), ranges()}, {}, 0), 0, plain);
    graph_.set_output(node, i, nullptr);
    results_.insert(plain);
  }
}

void RowRegion::add_by_position(Node& node) {
  for (const Edge* input : node.inputs()) {
    if (is_variable(input) && !assumes_sizes_of(input) && !is_ready_(input)) return;
  }
  for (int i = 0; i < node.explicit_inputs(); ++i) {
    if (is_variable(node.input(i))) graph_.set_input(node, i, packed(node.input(i), node));
  }
  move_outputs(node);
}

void RowRegion::add_reshape(Node& node) {
  if (!makes(node.input(0)) || node.input(1) == nullptr || node.output()->rank() < 3) return;
  if (!assumes_sizes_of(node.output())) {
    const auto has_them = [&](const Edge* input) {
      return input->facts.kind == ValueKind::Tensor && input->rank() >= 2 &&
             leading_sizes(input) == leading_sizes(node.output());
    };
    const auto witness = std::find_if(graph_.inputs().begin(), graph_.inputs().end(), has_them);
    if (witness == graph_.inputs().end()) return;
    check_in_runs(*witness);
  }
  graph_.set_input(node, 1, Builder(graph_, node).add("whimbrel.PackedShape", {node.input(1), ranges()}));
  add_aware(node, 1);
}

void RowRegion::add_shape(Node& node) {
  if (!makes(node.input(0)) || !node.attributes.empty()) return;
  Edge* sizes = Builder(graph_, node).add("Shape", {packed_.at(node.input(0))});
  graph_.set_output(Builder(graph_, node).node("whimbrel.UnpackedShape", {sizes, ranges()}, {}, 0), 0, node.output());
  graph_.set_output(node, 0, nullptr);
}

void RowRegion::add_aware(Node& node, int inputs) {
  for (int i = 0; i < inputs; ++i) graph_.set_input(node, i, packed_.at(node.input(i)));
  move_outputs(node);
}

}  // namespace whimbrel
