// The dynamic form: Mul(Cast(integer product + bias), Mul(input scale, weight scale)), after a DynamicQuantizeLinear.
#include <algorithm>

#include "model/graph/builder.h"
#include "ops/quant/integer_node.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/quantized_edges.h"
#include "passes/match/epilogue.h"
#include "passes/quant/passes.h"

namespace whimbrel {
namespace {

constexpr const char* kRowQuantizer = "whimbrel.DynamicQuantize";

// Whether an edge has one value, or else one for each channel, and cannot enlarge the product's result.
bool fits(const Edge* edge, const Node& product, Channels channels, bool per_channel) {
  if (edge->rank() < 0 || edge->rank() > std::max(product.output()->rank(), channels.axes_after + 1)) return false;
  const Dims& shape = *edge->facts.shape;
  if (!all_numbers(shape) || whimbrel::product(shape) != (per_channel ? channels.count : 1)) return false;
  const int axis = edge->rank() - 1 - channels.axes_after;
  return !per_channel || (axis >= 0 && shape[axis] == channels.count);
}

// Splits the factor after a product into its input's scale and its weights' constant one.
bool read_scales(Edge* factor, const Node& product, Channels channels, IntegerInputs& inputs) {
  const auto of_weights = [&](const Edge* edge) {
    return is_float(edge) && edge->constant &&
           (fits(edge, product, channels, true) || fits(edge, product, channels, false));
  };
  const auto of_input = [&](const Edge* edge) {
    const Node* rows = made_by(inputs.x, kRowQuantizer);
    return is_float(edge) && (fits(edge, product, channels, false) || (rows != nullptr && rows->output(1) == edge));
  };
  if (const Node* both = made_by(factor, "Mul")) {
    for (Edge* side : both->inputs()) {
      if (!of_input(side) || !of_weights(other_input(*both, side))) continue;
      inputs.x_scale = side;
      inputs.scale = other_input(*both, side);
      return true;
    }
  }
  inputs.scale = factor;
  return of_weights(factor) || (is_float(factor) && fits(factor, product, channels, false));
}

void absorb_rescaling(Graph& graph, Node& product) {
  const std::optional<Channels> channels = channels_of(product);
  if (!channels || product.output()->facts.type != ElementType::Int32) return;
  IntegerInputs inputs = IntegerInputs::of(product);
  std::vector<Node*> nodes{&product};
  const auto follows = [&](std::string_view op) {
    Node* next = nodes.back()->output()->sole_reader();
    if (is(next, op)) nodes.push_back(next);
    return is(next, op);
  };
  const auto operand = [&] { return other_input(*nodes.back(), nodes.end()[-2]->output()); };
  if (follows("Add")) {
    inputs.integer_bias = operand();
    if (!fits(operand(), product, *channels, true) || (channels->axes_after == 0 && operand()->rank() > 2)) return;
  }
  if (!follows("Cast") || !is_float(nodes.back()->output()) || !follows("Mul")) return;
  if (!read_scales(operand(), product, *channels, inputs)) return;

  Builder builder(graph, *nodes.back());
  if (inputs.scale->rank() > 1) inputs.scale = builder.add("Reshape", {inputs.scale, builder.ints({-1})});
  Node& fused = builder.node(product.op, inputs.list(), product.attributes, 0);
  graph.set_output(fused, 0, nodes.back()->output());
  fused.origins = product.origins;
  for (const Node* node : nodes) fused.absorb(*node);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) graph.erase(**node);
}

// Replaces a quantizer by another operator, which makes its outputs from `first` on.
void replace_quantizer(Graph& graph, Node& quantizer, const char* op, std::vector<Attribute> attributes, size_t first) {
  Node& other = Builder(graph, quantizer).node(op, {quantizer.input(0)}, std::move(attributes), 0);
  const std::vector<Edge*> outputs = quantizer.outputs();
  for (size_t i = first; i < outputs.size(); ++i) graph.set_output(other, i - first, outputs[i]);
  graph.erase(quantizer);
}

bool has_all_outputs(const Node& quantizer) { return quantizer.output(1) != nullptr && quantizer.output(2) != nullptr; }

bool is_integer_product(const Node* node) { return is(node, kIntegerMatMul) || is(node, kIntegerConv); }

// A product that alone reads the codes makes them itself, while it lays out its input.
void absorb_quantizer(Graph& graph, Node& quantizer) {
  if ((!is(&quantizer, "DynamicQuantizeLinear") && !is(&quantizer, kRowQuantizer)) || !has_all_outputs(quantizer))
    return;
  Node* product = quantizer.output()->sole_reader();
  if (!is_integer_product(product) || !is_float(quantizer.input(0))) return;
  const IntegerInputs inputs = IntegerInputs::of(*product);
  if (inputs.x != quantizer.output(0) || inputs.x_scale != quantizer.output(1) || inputs.x_zero != quantizer.output(2))
    return;
  graph.set_input(*product, IntegerNode::kX, quantizer.input(0));
  product->set("quantizes", 1);
  replace_quantizer(graph, quantizer, "whimbrel.QuantizationRange", quantizer.attributes, 1);
}

// Whether an edge is, or is cast and rescaled from, a product of those codes with a matrix.
bool comes_from_rows(const Edge* edge, const Edge* codes) {
  if (const Node* cast = made_by(edge, "Cast")) return comes_from_rows(cast->input(0), codes);
  const Node* product = made_by(edge, kIntegerMatMul);
  return product != nullptr && product->input(0) == codes && product->input(1)->rank() >= 2;
}

// Whether all that reads a scale stays right, and keeps its shape, once the scale has a value for each row. `products`
// gathers the edges that then have one too.
bool scales_rows(const Edge* scale, const Edge* codes, std::vector<Edge*>& products) {
  return scale->output_uses == 0 && std::all_of(scale->uses.begin(), scale->uses.end(), [&](Use use) {
           if (use.index == IntegerNode::kXScale) return comes_from_rows(use.node->output(), codes);
           if (!is(use.node, "Mul")) return false;
           const Edge* other = other_input(*use.node, scale);
           if (comes_from_rows(other, codes)) return true;
           if (!products.empty() && products.back() == scale) return false;
           if (other->rank() < 0 || other->rank() > 1 || other == scale) return false;
           products.push_back(use.node->output());
           return scales_rows(use.node->output(), codes, products);
         });
}

bool feeds_rows(const Edge* edge, int index, const Edge* codes) {
  return edge->output_uses == 0 && std::all_of(edge->uses.begin(), edge->uses.end(), [&](Use use) {
           return use.index == index && is(use.node, kIntegerMatMul) && comes_from_rows(use.node->output(), codes);
         });
}

}  // namespace

void quantize_per_row(Graph& graph) {
  for_each_backwards(graph, [&](Node& node) {
    if (!is(&node, "DynamicQuantizeLinear") || !has_all_outputs(node)) return;
    const Edge* codes = node.output();
    std::vector<Edge*> reshaped;
    if (!feeds_rows(codes, IntegerNode::kX, codes) || !feeds_rows(node.output(2), IntegerNode::kXZero, codes) ||
        !scales_rows(node.output(1), codes, reshaped)) {
      return;
    }
    for (const Edge* edge : reshaped) edge->producer->analysed = false;
    reshaped.insert(reshaped.end(), {node.output(1), node.output(2)});
    for (Edge* edge : reshaped) edge->facts.shape.reset();
    replace_quantizer(graph, node, kRowQuantizer, {{"per_row", 1}}, 0);
  });
}

void fuse_dynamic_quantization(Graph& graph, const Registry& /*operators*/) {
  for_each_backwards(graph, [&](Node& node) {
    if (is_integer_product(&node))
      absorb_rescaling(graph, node);
    else
      absorb_quantizer(graph, node);
  });
}

}  // namespace whimbrel
