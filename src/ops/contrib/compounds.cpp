// Operators that stand for a few standard ones. Written out, their parts go into the epilogues of their neighbours.
#include <algorithm>
#include <array>
#include <numeric>

#include "model/graph/builder.h"
#include "ops/registry.h"

namespace whimbrel {
namespace {

using Edges = std::vector<Edge*>;

Edge* plus(Edge* value, Edge* optional, Builder& graph) {
  return optional != nullptr ? graph.add("Add", {value, optional}) : value;
}

// The node's attributes, apart from those that describe its activation.
std::vector<Attribute> own_attributes(Attributes& attributes) {
  std::vector<Attribute> all = attributes.whole_node().attributes;
  std::erase_if(all, [](const Attribute& attribute) { return attribute.name.starts_with("activation"); });
  return all;
}

Edges gated(const char* activation, Attributes& attributes, const Edges& in, Builder& graph) {
  return {graph.add("Mul", {graph.add(activation, {in[0]}, attributes.whole_node().attributes), in[1]})};
}

Edges swiglu(Attributes& attributes, const Edges& in, Builder& graph) { return gated("Swish", attributes, in, graph); }
Edges geglu(Attributes& attributes, const Edges& in, Builder& graph) { return gated("Gelu", attributes, in, graph); }

Edges gelu(Attributes& /*attributes*/, const Edges& in, Builder& graph) {
  return {graph.add("Gelu", {in.size() > 1 ? plus(in[0], in[1], graph) : in[0]})};
}

Edges fast_gelu(Attributes& /*attributes*/, const Edges& in, Builder& graph) {
  return {graph.add("Gelu", {plus(in[0], in[1], graph)}, {{"approximate", "tanh"}})};
}

Edges quick_gelu(Attributes& attributes, const Edges& in, Builder& graph) {
  return {graph.add("Swish", in, {{"alpha", attributes.get("alpha", 1.702F)}})};
}

// Here RMSNormalization has the outputs of LayerNormalization.
Edges simplified_normalization(Attributes& attributes, const Edges& in, Builder& graph) {
  const bool statistics = attributes.has_output(1);
  const Node& norm = graph.node("RMSNormalization", in, attributes.whole_node().attributes, statistics ? 3 : 1);
  return {norm.output(0), norm.output(2)};
}

Edges normalized_sum(const char* op, Attributes& attributes, Edges in, Edge* bias, Builder& graph) {
  Edge* sum = graph.add("Add", {plus(in[0], bias, graph), in[1]});
  in.erase(in.begin());
  in[0] = sum;
  const bool statistics = attributes.has_output(1) || attributes.has_output(2);
  const Node& norm = graph.node(op, in, {{"epsilon", attributes.get("epsilon", 1e-12F)}}, statistics ? 3 : 1);
  return {norm.output(0), norm.output(1), norm.output(2), sum};
}

Edges skip_normalization(Attributes& attributes, const Edges& in, Builder& graph) {
  return normalized_sum("LayerNormalization", attributes, {in[0], in[1], in[2], in[3]}, in[4], graph);
}

Edges skip_simplified_normalization(Attributes& attributes, const Edges& in, Builder& graph) {
  return normalized_sum("RMSNormalization", attributes, {in[0], in[1], in[2]}, in[3], graph);
}

// `batch_first` moves the first axis behind the other batch axes, and `swap` then exchanges the last two.
Edge* transposed(Edge* factor, bool batch_first, bool swap, Builder& graph) {
  if (!batch_first && !swap) return factor;
  if (factor->rank() < 0) throw Undecided();
  if (batch_first && factor->rank() < 3)
    fail(ErrorCode::InvalidModel, "transBatch needs a rank of at least 3, not {}", factor->rank());
  if (factor->rank() < 2) return factor;
  Ints order(factor->rank());
  std::iota(order.begin(), order.end(), 0);
  if (batch_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swap) std::swap(order.end()[-1], order.end()[-2]);
  return graph.add("Transpose", {factor}, {{"perm", order}});
}

Edges fused_matmul(Attributes& attributes, const Edges& in, Builder& graph) {
  Edge* a = transposed(in[0], attributes.get("transBatchA", false), attributes.get("transA", false), graph);
  Edge* b = transposed(in[1], attributes.get("transBatchB", false), attributes.get("transB", false), graph);
  Edge* product = graph.add("MatMul", {a, b});
  const float alpha = attributes.get("alpha", 1.0F);
  return {alpha == 1 ? product : graph.add("Mul", {product, graph.scalar_like(alpha, in[0])})};
}

// `parameters` are attributes of the activation, or the bounds of a Clip.
Edge* activated(Edge* value, const std::string& name, std::vector<Attribute> parameters, Builder& graph) {
  constexpr std::array kPlain{"Relu", "LeakyRelu", "Sigmoid",  "HardSigmoid", "HardSwish",      "Tanh",
                              "Elu",  "Selu",      "Softplus", "Softsign",    "ThresholdedRelu"};
  if (name.empty()) return value;
  if (std::find(kPlain.begin(), kPlain.end(), name) != kPlain.end())
    return graph.add(name, {value}, std::move(parameters));
  if (name != "Clip" && name != "ScaledTanh" && name != "ParametricSoftplus") {
    fail(ErrorCode::UnsupportedOperator, "the activation '{}' is not supported", printable(name));
  }
  if (parameters.size() != 2) fail(ErrorCode::InvalidModel, "the activation {} takes two parameters", name);
  const auto parameter = [&](int index) { return graph.scalar_like(std::get<float>(parameters[index].value), value); };
  if (name == "Clip") return graph.add(name, {value, parameter(0), parameter(1)});
  Edge* inner = graph.add(name == "ScaledTanh" ? "Tanh" : "Softplus", {graph.add("Mul", {value, parameter(1)})});
  return graph.add("Mul", {inner, parameter(0)});
}

Edges fused_gemm(Attributes& attributes, const Edges& in, Builder& graph) {
  std::vector<Attribute> parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto value = attributes.find<float>("activation_" + name)) parameters.push_back({name, *value});
  }
  const auto activation = attributes.get<std::string>("activation", "");
  return {activated(graph.add("Gemm", in, own_attributes(attributes)), activation, std::move(parameters), graph)};
}

Edges fused_conv(Attributes& attributes, const Edges& in, Builder& graph) {
  const auto activation = attributes.get<std::string>("activation", "");
  std::vector<Attribute> parameters;
  for (const float value : attributes.get("activation_params", Floats())) {
    if (activation != "HardSwish") parameters.push_back({parameters.empty() ? "alpha" : "beta", value});
  }
  Edge* sums = plus(graph.add("Conv", {in[0], in[1], in[2]}, own_attributes(attributes)), in[3], graph);
  return {activated(sums, activation, std::move(parameters), graph)};
}

}  // namespace

void add_compound_ops(Registry& ops) {
  ops.expand("SwiGLU", since(28), swiglu).inputs(2);
  ops.expand("GeGLU", since(29), geglu).inputs(2);
  ops.expand("SimplifiedLayerNormalization", since(1), simplified_normalization).inputs(2);
  ops.expand("com.microsoft.SimplifiedLayerNormalization", since(1), simplified_normalization).inputs(2);
  ops.expand("com.microsoft.SkipLayerNormalization", since(1), skip_normalization).inputs(3, 5);
  ops.expand("com.microsoft.SkipSimplifiedLayerNormalization", since(1), skip_simplified_normalization).inputs(3, 4);
  ops.expand("com.microsoft.Gelu", since(1), gelu);
  ops.expand("com.microsoft.BiasGelu", since(1), gelu).inputs(2);
  ops.expand("com.microsoft.FastGelu", since(1), fast_gelu).inputs(1, 2);
  ops.expand("com.microsoft.QuickGelu", since(1), quick_gelu);
  ops.expand("com.microsoft.FusedMatMul", since(1), fused_matmul).inputs(2);
  ops.expand("com.microsoft.FusedGemm", since(1), fused_gemm).inputs(2, 3);
  ops.expand("com.microsoft.FusedConv", since(1), fused_conv).inputs(2, 4);
}

}  // namespace whimbrel
