// The QDQ form: float operators between DequantizeLinear and QuantizeLinear become integer ones, and weights that
// DequantizeLinear would widen stay narrow.
#include <algorithm>
#include <cmath>

#include "base/rounding.h"
#include "model/graph/builder.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/integer_node.h"
#include "ops/quant/parameters.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/quantized_edges.h"
#include "passes/match/epilogue.h"
#include "passes/quant/passes.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

const Node* narrow_weight(const Edge* edge) {
  const Node* node = made_by(edge, "DequantizeLinear");
  return node != nullptr && is_narrow_weight(*node) ? node : nullptr;
}

int64_t axis_of(const Node& weight) {
  const auto axis = weight.attribute<int64_t>("axis", 1);
  return axis < 0 ? axis + weight.input(0)->rank() : axis;
}

bool is_per_tensor(const Node& weight) { return weight.input(1)->constant->size() == 1; }

bool is_per_channel(const Node& weight, int channel_axis) {
  return is_per_tensor(weight) || (weight.attribute<int64_t>("block_size", 0) == 0 && axis_of(weight) == channel_axis);
}

void take_place(Graph& graph, Node& old, Edge* result) {
  graph.set_output(*result->producer, 0, old.output());
  graph.erase(old);
}

// A Gemm counts if it is a MatMul with a row added.
bool is_plain_product(const Node& node) {
  if (is(&node, "MatMul")) return node.input(1)->rank() == 2;
  if (!is(&node, "Gemm") || node.input(0)->rank() != 2 || node.input(1)->rank() != 2) return false;
  if (node.attribute<int64_t>("transA", 0) != 0 || node.attribute("alpha", 1.0F) != 1) return false;
  const Dim columns = (*node.input(1)->facts.shape)[node.attribute<int64_t>("transB", 0) != 0 ? 0 : 1];
  return node.input(2) == nullptr || (node.attribute("beta", 1.0F) == 1 && node.input(2)->facts.shape == Dims{columns});
}

// Quantizers write a bias in whole units of the sums, and folding has made floats of it. Added to the sums again, it
// gives the very codes that QLinearConv does; a rounding more would flip a few, and later layers multiply those.
void recover_integer_bias(IntegerInputs& inputs, Builder& builder) {
  if (!is_float(inputs.bias) || !inputs.bias->constant || inputs.bias->rank() != 1) return;
  // With any sum that is not checked for overflow, this still fits.
  constexpr float kLargest = 1 << 23;
  const Floats scales = floats_of(*inputs.scale);
  Floats rest = floats_of(*inputs.bias);
  if (scales.size() != 1 && scales.size() != rest.size()) return;
  std::vector<int32_t> units(rest.size());
  for (size_t c = 0; c < rest.size(); ++c) {
    const float unit = *scalar(inputs.x_scale) * scales[c % scales.size()];
    const float count = std::nearbyint(rest[c] / unit);
    if (!(std::abs(count) <= kLargest) || count * unit != rest[c]) continue;
    units[c] = static_cast<int32_t>(count);
    rest[c] = 0;
  }
  inputs.integer_bias = builder.constant(Tensor::from({std::ssize(units)}, units));
  inputs.bias = builder.constant(Tensor::from({std::ssize(rest)}, rest));
}

void fuse_product(Graph& graph, Node& node) {
  const bool convolves = is(&node, "Conv");
  const Node* weight = convolves || is_plain_product(node) ? narrow_weight(node.input(1)) : nullptr;
  if (weight == nullptr || !is_float(node.input(0)) || (convolves && node.output()->rank() < 0)) return;
  const auto transposed = node.attribute<int64_t>("transB", 0);
  const int channel_axis = convolves || transposed != 0 ? 0 : 1;
  Edge* codes = weight->input(0);
  Builder builder(graph, node);

  const Node* input = made_by(node.input(0), "DequantizeLinear");
  if (constant_format(input) && is_byte(codes->facts.type) && is_per_channel(*weight, channel_axis)) {
    IntegerInputs inputs{.x = input->input(0),
                         .w = codes,
                         .bias = node.input(2),
                         .scale = weight->input(1),
                         .x_scale = input->input(1),
                         .x_zero = input->input(2),
                         .w_zero = weight->input(2)};
    recover_integer_bias(inputs, builder);
    return take_place(graph, node,
                      convolves ? builder.add(kIntegerConv, inputs.list(), node.attributes)
                                : builder.add(kIntegerMatMul, inputs.list(), {{"transB", transposed}}));
  }
  if (convolves) return;
  const int64_t depth = codes->constant->shape()[1 - channel_axis];
  const bool whole_columns = is_per_channel(*weight, channel_axis);
  const int64_t block = whole_columns ? round_up(depth, 32) : weight->attribute<int64_t>("block_size", 0);
  if (block == 0 || block % 16 != 0 || block > round_up(depth, 1024) ||
      (!whole_columns && axis_of(*weight) == channel_axis))
    return;
  const BlockLayout layout = channel_axis == 0 ? BlockLayout::ColumnsFirst : BlockLayout::DepthFirst;
  take_place(graph, node,
             builder.add(kBlockMatMul,
                         {node.input(0), codes, node.input(2), nullptr, nullptr, weight->input(1), weight->input(2)},
                         {{"K", depth},
                          {"N", codes->constant->shape()[channel_axis]},
                          {"bits", bit_width(codes->facts.type)},
                          {"block_size", block},
                          {"layout", static_cast<int64_t>(layout)}}));
}

// Looks a table's rows up before they are dequantized.
void gather_codes(Graph& graph, Node& node) {
  const Node* table = is(&node, "Gather") ? narrow_weight(node.input(0)) : nullptr;
  if (!constant_format(table)) return;
  Builder builder(graph, node);
  Edge* codes = builder.add("Gather", {table->input(0), node.input(1)}, node.attributes);
  take_place(graph, node, builder.add("DequantizeLinear", {codes, table->input(1), table->input(2)}));
}

// Pooling bytes as floats is exact, and lets the node stay in a channels-last region.
void pool_as_floats(Graph& graph, Node& node) {
  if (!is(&node, "MaxPool") || node.outputs().size() != 1 || !is_byte(node.input(0)->facts.type)) return;
  if (made_by(node.input(0), kIntegerConv) == nullptr) return;
  Builder builder(graph, node);
  Edge* one = builder.constant(Tensor::from<float>({}, {1}));
  Edge* pooled = builder.add("MaxPool", {builder.add("DequantizeLinear", {node.input(0), one})}, node.attributes);
  take_place(graph, node,
             builder.add("QuantizeLinear", {pooled, one},
                         {{"output_dtype", static_cast<int64_t>(node.input(0)->facts.type)}}));
}

bool only_moves_elements(const Node* node) {
  constexpr std::string_view kNames[] = {"Reshape", "Transpose", "Flatten",      "Squeeze",      "Unsqueeze",
                                         "Slice",   "Gather",    "DepthToSpace", "SpaceToDepth", "whimbrel.MaxPool"};
  return std::any_of(std::begin(kNames), std::end(kNames), [&](std::string_view name) { return is(node, name); });
}

// Fuses what leads up to a QuantizeLinear.
void fuse_into_quantize(Graph& graph, Node& node) {
  const std::optional<cpu::CodeFormat> out = is(&node, "QuantizeLinear") ? constant_format(&node) : std::nullopt;
  if (!out || node.input(0)->readers() != 1) return;
  const Node* relu = made_by(node.input(0), "Relu");
  const Edge* value = relu != nullptr ? relu->input(0) : node.input(0);
  const Node* inner = value->producer;
  const bool moves = relu == nullptr && only_moves_elements(inner);
  if (value->readers() != 1 || (!moves && !is(inner, "Add") && !is(inner, "Mul"))) return;
  const Node* left = made_by(inner->input(0), "DequantizeLinear");
  const std::optional<cpu::CodeFormat> a = constant_format(left);
  if (!a) return;
  Builder builder(graph, node);
  if (moves) {
    const bool round_trips = a->scale > 1e-30F && a->scale < 1e30F;
    if (!round_trips || a->scale != out->scale || a->zero != out->zero || a->is_signed != out->is_signed) return;
    std::vector<Edge*> inputs = inner->inputs();
    inputs[0] = left->input(0);
    Edge* moved = builder.add(inner->op, inputs, inner->attributes);
    moved->producer->opset = inner->opset;
    return take_place(graph, node, moved);
  }
  const Node* right = made_by(inner->input(1), "DequantizeLinear");
  const std::optional<cpu::CodeFormat> b = constant_format(right);
  if (!b) return;
  Edge* result = builder.add("whimbrel.CodeArithmetic", {left->input(0), right->input(0)},
                             {{"scales", Floats{a->scale, b->scale, out->scale}},
                              {"zeros", Ints{a->zero, b->zero, out->zero}},
                              {"signed", Ints{a->is_signed, b->is_signed, out->is_signed}},
                              {"multiplies", inner->op == "Mul"},
                              {"relu", relu != nullptr}});
  result->producer->origins = inner->origins;
  result->producer->absorb(node);
  take_place(graph, node, result);
}

}  // namespace

void fuse_qdq(Graph& graph, const Registry& operators) {
  for (const auto step : {fuse_product, gather_codes, pool_as_floats, fuse_into_quantize})
    for_each_backwards(graph, [&](Node& node) { step(graph, node); });
  remove_dead_nodes(graph, operators);
  for (Node& node : graph.nodes()) {
    if (is_narrow_weight(node)) release_narrow_weight(node);
  }
}

void pool_codes(Graph& graph, const Registry& /*operators*/) {
  for_each_backwards(graph, [&](Node& node) {
    if (is(&node, "QuantizeLinear") && made_by(node.input(0), "whimbrel.MaxPool") != nullptr)
      fuse_into_quantize(graph, node);
  });
}

}  // namespace whimbrel
