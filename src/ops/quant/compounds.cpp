// com.microsoft's quantized operators that are written as others. Passes fuse those again.
#include <numeric>

#include "model/graph/builder.h"
#include "ops/quant/integer_node.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/transformer/packed_attention.h"

namespace whimbrel {
namespace {

using Edges = std::vector<Edge*>;

void expect_present(const Edges& in, std::initializer_list<size_t> indices) {
  for (const size_t index : indices) {
    if (index >= in.size() || in[index] == nullptr) fail(ErrorCode::InvalidModel, "input {} is missing", index);
  }
}

void expect_per_tensor(const Edges& in, size_t scale) {
  expect_present(in, {scale});
  if (const auto& shape = in[scale]->facts.shape; shape && !may_be_single(*shape))
    fail(ErrorCode::InvalidModel, "the scale at input {} has shape {}, but must be one value", scale, *shape);
}

// The codes at `first`, which their scale and zero point follow.
Edge* dequantized(const Edges& in, size_t first, Builder& graph) {
  expect_present(in, {first});
  expect_per_tensor(in, first + 1);
  return graph.add("DequantizeLinear", {in[first], in[first + 1], in[first + 2]});
}

// To the type of `like`, with the scale at that index and the zero point after it.
Edges quantized(Edge* value, const Edges& in, size_t scale, const Edge* like, Builder& graph) {
  expect_per_tensor(in, scale);
  if (like->facts.type == ElementType::Undefined && in[scale + 1] == nullptr) throw Undecided();
  return {graph.add("QuantizeLinear", {value, in[scale], in[scale + 1]},
                    {{"output_dtype", static_cast<int64_t>(like->facts.type)}})};
}

std::vector<Attribute> attributes_except(Attributes& attributes, std::string_view name) {
  std::vector<Attribute> list = attributes.whole_node().attributes;
  std::erase_if(list, [&](const Attribute& attribute) { return attribute.name == name; });
  return list;
}

// QLinearAdd is Add, and so on.
std::string float_operator(Attributes& attributes) {
  return attributes.whole_node().op.substr(std::string_view("com.microsoft.QLinear").size());
}

Edges unary(Attributes& attributes, const Edges& in, Builder& graph) {
  const std::string op = float_operator(attributes);
  Edge* result = graph.add(op, {dequantized(in, 0, graph)}, attributes_except(attributes, "opset"));
  // ReduceMean has its axes as an attribute in opset 13.
  result->producer->opset = attributes.get<int64_t>("opset", 13) < 13 ? 12 : 13;
  if (op == "Softmax") result->producer->set("axis", attributes.get<int64_t>("axis", -1));
  return quantized(result, in, 3, in[0], graph);
}

Edges pool(Attributes& attributes, const Edges& in, Builder& graph) {
  const bool channels_last = attributes.get("channels_last", false);
  if (channels_last && in[0]->rank() < 0) throw Undecided();
  const auto turned = [&](Edge* value, bool to_first) {
    if (!channels_last || in[0]->rank() < 3) return value;
    Ints order(in[0]->rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, to_first ? order.end() - 1 : order.begin() + 2, order.end());
    return graph.add("Transpose", {value}, {{"perm", order}});
  };
  Edge* result = graph.add(float_operator(attributes), {turned(dequantized(in, 0, graph), true)},
                           attributes_except(attributes, "channels_last"));
  return quantized(turned(result, false), in, 3, in[0], graph);
}

Edges binary(Attributes& attributes, const Edges& in, Builder& graph) {
  Edge* result = graph.add(float_operator(attributes), {dequantized(in, 0, graph), dequantized(in, 3, graph)},
                           attributes.whole_node().attributes);
  return quantized(result, in, 6, in[0], graph);
}

Edges where(Attributes& /*attributes*/, const Edges& in, Builder& graph) {
  return quantized(graph.add("Where", {in[0], dequantized(in, 1, graph), dequantized(in, 4, graph)}), in, 7, in[1],
                   graph);
}

Edges concat(Attributes& attributes, const Edges& in, Builder& graph) {
  if (in.size() % 3 != 2) fail(ErrorCode::InvalidModel, "each tensor needs a scale and a zero point");
  Edges parts;
  for (size_t first = 2; first < in.size(); first += 3) parts.push_back(dequantized(in, first, graph));
  return quantized(graph.add("Concat", parts, {{"axis", attributes.require<int64_t>("axis")}}), in, 0, in[2], graph);
}

Edges gemm(Attributes& attributes, const Edges& in, Builder& graph) {
  const float alpha = attributes.get("alpha", 1.0F);
  IntegerInputs inputs{.x = attributes.get("transA", false) ? graph.add("Transpose", {in[0]}) : in[0],
                       .w = in[3],
                       .scale = alpha == 1 ? in[4] : graph.add("Mul", {in[4], graph.scalar_like(alpha, in[4])}),
                       .x_scale = in[1],
                       .x_zero = in[2],
                       .w_zero = in[5]};
  const bool is_row =
      in[6] != nullptr && (in[6]->rank() == 1 || (in[6]->rank() == 2 && in[6]->facts.shape->front() == 1));
  if (is_row) inputs.integer_bias = in[6];
  Edge* result = graph.add(kIntegerMatMul, inputs.list(), {{"transB", attributes.get("transB", false)}});
  if (in[6] != nullptr && !is_row) {
    Edge* addend = graph.add("DequantizeLinear", {in[6], in[1]});
    result = graph.add("Add", {result, graph.add("Mul", {addend, inputs.scale})});
  }
  if (in[7] == nullptr) return {result};
  return quantized(result, in, 7, in[8] != nullptr ? in[8] : in[0], graph);
}

Edges matmul_to_float(Attributes& /*attributes*/, const Edges& in, Builder& graph) {
  IntegerInputs inputs{
      .x = in[0], .w = in[1], .bias = in[6], .scale = in[3], .x_scale = in[2], .x_zero = in[4], .w_zero = in[5]};
  // ONNX Runtime's optimiser passes the two scales in the order of the Mul that joined them. A row of them is for the
  // columns, wherever it stands.
  if (in[2]->rank() > 0 && in[2]->facts.shape->back() != 1 && in[3]->rank() >= 0 && may_be_single(*in[3]->facts.shape))
    std::swap(inputs.scale, inputs.x_scale);
  Edge* result = graph.add(kIntegerMatMul, inputs.list());
  return {is_half(in[2]->facts.type) ? graph.add("CastLike", {result, in[2]}) : result};
}

Edges dynamic_matmul(Attributes& attributes, const Edges& in, Builder& graph) {
  const Node& codes = graph.node("DynamicQuantizeLinear", {in[0]}, {}, 3);
  return matmul_to_float(attributes, {codes.output(0), in[1], codes.output(1), in[2], codes.output(2), in[3], in[4]},
                         graph);
}

Edges attention(Attributes& attributes, const Edges& in, Builder& graph) {
  Edge* qkv = matmul_to_float(attributes, {in[0], in[1], in[3], in[4], in[6], in[7], in[2]}, graph)[0];
  return attend_to_packed(attributes, qkv, in[5], in[8], nullptr, graph);
}

}  // namespace

void add_quantized_compound_ops(Registry& ops) {
  const auto add = [&](const std::string& name, Expansion expansion, int least, int most) {
    ops.expand("com.microsoft." + name, since(1), expansion).inputs(least, most);
  };
  for (const char* name : {"QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearReduceMean"})
    add(name, unary, 2, 5);
  for (const char* name : {"QLinearAveragePool", "QLinearGlobalAveragePool"}) add(name, pool, 2, 5);
  for (const char* name : {"QLinearAdd", "QLinearMul"}) add(name, binary, 2, 8);
  add("QLinearWhere", where, 9, 9);
  add("QLinearConcat", concat, 5, kAnyNumber);
  add("QGemm", gemm, 6, 9);
  add("MatMulIntegerToFloat", matmul_to_float, 4, 7);
  add("DynamicQuantizeMatMul", dynamic_matmul, 3, 5);
  add("QAttention", attention, 5, 9);
}

}  // namespace whimbrel
