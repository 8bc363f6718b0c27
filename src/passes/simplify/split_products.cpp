// A product whose columns are split straight away, into Q, K and V or into a gate and its value, becomes a product for
// each part. That saves the copy, and each part can take its own activation.
#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

// Narrower products leave the kernel's tiles half empty.
constexpr int64_t kNarrowest = 32;

bool is_own_constant(const Edge* edge, int rank) {
  return is_float(edge) && edge->constant && edge->rank() == rank && edge->readers() == 1;
}

// Empty unless the node splits the last axis into wide parts.
Ints part_widths(const Node& split) {
  const auto axis = split.attribute<int64_t>("axis", 0);
  if (axis != -1 && axis != split.input(0)->rank() - 1) return {};
  Ints widths;
  for (const Edge* part : split.outputs()) {
    if (part == nullptr || part->rank() < 1) return {};
    const Dim width = part->facts.shape->back();
    if (!width.is_number() || width.number() < kNarrowest) return {};
    widths.push_back(width.number());
  }
  return widths;
}

void split_product(Graph& graph, Node& split) {
  const Ints widths = part_widths(split);
  Edge* sums = split.input(0);
  if (widths.empty() || sums->readers() != 1) return;
  Edge* bias = nullptr;
  const Node* add = made_by(sums, "Add");
  if (add != nullptr) {
    bias = add->input(add->input(0)->constant ? 0 : 1);
    sums = other_input(*add, bias);
  }
  const Node* gemm = add == nullptr ? made_by(sums, "Gemm") : nullptr;
  const Node* product = gemm != nullptr ? gemm : made_by(sums, "MatMul");
  if (product == nullptr || sums->readers() != 1 || sums->rank() < 1 || !is_own_constant(product->input(1), 2)) return;
  if (gemm != nullptr) bias = gemm->input(2);
  const Dim columns = split.input(0)->facts.shape->back();
  if (sums->facts.shape->back() != columns) return;
  if (bias != nullptr && (!is_float(bias) || !bias->constant || bias->facts.shape != Dims{columns})) return;

  Builder builder(graph, split);
  const auto parts = [&](Edge* constant, int64_t axis) {
    if (constant == nullptr) return std::vector<Edge*>(widths.size());
    return builder.node("Split", {constant, builder.ints(widths)}, {{"axis", axis}}, static_cast<int>(widths.size()))
        .outputs();
  };
  const std::vector<Edge*> weights = parts(product->input(1), product->attribute<int64_t>("transB", 0) != 0 ? 0 : 1);
  const std::vector<Edge*> biases = parts(bias, 0);
  for (size_t i = 0; i < widths.size(); ++i) {
    std::vector<Edge*> inputs{product->input(0), weights[i]};
    if (gemm != nullptr) inputs.push_back(biases[i]);
    Edge* part = builder.add(product->op, inputs, product->attributes);
    part->producer->opset = product->opset;
    part->producer->origins = product->origins;
    part->producer->absorb(split);
    if (add != nullptr) {
      part = builder.add("Add", {part, biases[i]});
      part->producer->origins = add->origins;
    }
    graph.replace(split.output(i), part);
  }
}

}  // namespace

void split_products(Graph& graph, const Registry& /*operators*/) {
  for (Node& node : graph.nodes()) {
    if (is(&node, "Split")) split_product(graph, node);
  }
}

}  // namespace whimbrel
