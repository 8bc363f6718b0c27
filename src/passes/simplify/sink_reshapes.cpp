// Exporters flatten a product's factors to suit a kernel of their own, and restore the axes afterwards. This pass moves
// each flattening down until it meets the Reshape that undoes it, so that what lay between can be fused.
#include <algorithm>

#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

constexpr const char* kMergeBatch = "whimbrel.MergeBatch";

// If `edge` is a reshaped view of another value, that value. Otherwise null.
Edge* unreshaped(const Edge* edge) {
  for (const char* op : {"Reshape", "Flatten", "Squeeze", "Unsqueeze", kMergeBatch}) {
    if (const Node* node = made_by(edge, op)) return node->input(0);
  }
  return nullptr;
}

// The [a, b, c, d] of which a value is the [a * b, c, d], or null.
Edge* unmerged(const Edge* edge) {
  if (made_by(edge, kMergeBatch) != nullptr) return unreshaped(edge);
  Edge* source = unreshaped(edge);
  if (!is_float(source) || source->rank() != 4) return nullptr;
  const Dims& full = *source->facts.shape;
  return edge->facts.shape == Dims{full[0] * full[1], full[2], full[3]} ? source : nullptr;
}

class Sinker {
 public:
  explicit Sinker(Graph& graph) : graph_(graph) {}

  void visit(Node& node) {
    if (node.output() == nullptr || node.input(0) == nullptr) return;
    if (unreshaped(node.output()) == nullptr) return lift(node);
    if (!cancel(node)) restore_rows(node);
  }

 private:
  bool cancel(Node& reshape) {
    const std::optional<Dims>& shape = reshape.output()->facts.shape;
    Edge* source = reshape.input(0);
    // A bound keeps the pass linear.
    for (int steps = 0; shape && source != nullptr && steps < 4; ++steps, source = unreshaped(source)) {
      if (source->facts.shape != shape) continue;
      graph_.replace(reshape.output(), source);
      return true;
    }
    return false;
  }

  // Runs a node on the four axes that its inputs had.
  void lift(Node& node) {
    Edge* source = unmerged(node.input(0));
    if (source == nullptr || !is_float(node.output()) || node.output()->rank() != 3) return;
    const Dims& sizes = *source->facts.shape;
    std::vector<Edge*> inputs{source};
    std::vector<Attribute> attributes;
    if (is(&node, "MatMul")) {
      inputs.push_back(unmerged(node.input(1)));
      if (inputs[1] == nullptr || !std::equal(sizes.begin(), sizes.begin() + 2, inputs[1]->facts.shape->begin()))
        return;
    } else if ((is(&node, "Mul") || is(&node, "Div")) && scalar_beside(node.input(1), node.input(0))) {
      inputs.push_back(node.input(1));
    } else if (is(&node, "Transpose") && permutation_of(node) == Ints{0, 2, 1}) {
      attributes = {{"perm", Ints{0, 1, 3, 2}}};
    } else if (!is_softmax_of_rows(&node)) {
      return;
    }
    Builder builder(graph_, node);
    Edge* result = builder.add(node.op, inputs, std::move(attributes));
    const Dims& merged = *node.output()->facts.shape;
    result->facts = {ValueKind::Tensor, ElementType::Float32, Dims{sizes[0], sizes[1], merged[1], merged[2]}};
    graph_.set_output(builder.node(kMergeBatch, {result}, {}, 0), 0, node.output());
    graph_.set_output(node, 0, nullptr);
  }

  // A product of [rows, depth] between the Reshapes that make and unmake the rows.
  void restore_rows(Node& reshape) {
    Node* product = reshape.input(0)->producer;
    if ((!is(product, "Gemm") && !is(product, "MatMul")) || product->output()->readers() != 1) return;
    Edge* source = unreshaped(product->input(0));
    if (source == nullptr || source->rank() < 2 || reshape.output()->rank() != source->rank()) return;
    if (product->input(0)->rank() != 2 || product->input(1)->rank() != 2 || product->output()->rank() != 2) return;
    if (product->attribute<int64_t>("transA", 0) != 0 || product->opset < 7) return;
    if (product->input(2) != nullptr && product->input(2)->rank() != 1) return;
    Dims sizes = *source->facts.shape;
    if (sizes.back() != product->input(0)->facts.shape->back()) return;
    sizes.back() = product->output()->facts.shape->back();
    if (reshape.output()->facts.shape != sizes) return;
    std::vector<Edge*> inputs = product->inputs();
    inputs[0] = source;
    Node& whole = Builder(graph_, reshape).node(product->op, inputs, product->attributes, 0);
    whole.origins = product->origins;
    whole.absorb(reshape);
    graph_.set_output(whole, 0, reshape.output());
    graph_.set_output(reshape, 0, nullptr);
  }

  Graph& graph_;
};

}  // namespace

void sink_reshapes(Graph& graph, const Registry& /*operators*/) {
  Sinker sinker(graph);
  for (Node& node : graph.nodes()) sinker.visit(node);
}

}  // namespace whimbrel
