// Operators of ONNX Runtime's that are other spellings of standard ones.
#include <algorithm>
#include <numeric>

#include "model/graph/builder.h"
#include "ops/registry.h"

namespace whimbrel {
namespace {

using Edges = std::vector<Edge*>;

// The node's attributes without those named, which must then have the value beside them, or be absent.
std::vector<Attribute> except_defaults(Attributes& attributes,
                                       std::initializer_list<std::pair<std::string_view, int64_t>> defaults) {
  std::vector<Attribute> rest = attributes.whole_node().attributes;
  for (const auto& [name, usual] : defaults) {
    if (const int64_t given = attributes.get(name, usual); given != usual)
      fail(ErrorCode::UnsupportedOperator, "attribute '{}' is {}, but only {} is supported", name, given, usual);
    std::erase_if(rest, [&, &dropped = name](const Attribute& attribute) { return attribute.name == dropped; });
  }
  return rest;
}

Edge* move_channels(Edge* image, int rank, bool to_first, Builder& graph) {
  if (rank < 0) throw Undecided();
  if (rank < 3) fail(ErrorCode::InvalidModel, "the image has rank {}, but must have at least 3", rank);
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_first ? order.end() - 1 : order.begin() + 2, order.end());
  return graph.add("Transpose", {image}, {{"perm", order}});
}

Edges max_pool_channels_last(Attributes& attributes, const Edges& in, Builder& graph) {
  const int rank = static_cast<int>(attributes.require<Ints>("kernel_shape").size()) + 2;
  Edge* pooled = graph.add("MaxPool", {move_channels(in[0], rank, true, graph)}, attributes.whole_node().attributes);
  return {move_channels(pooled, rank, false, graph)};
}

Edges quantized_conv(Attributes& attributes, const Edges& in, Builder& graph) {
  const bool is_last = attributes.get("channels_last", false);
  Edges inputs = in;
  if (is_last) inputs[0] = move_channels(in[0], in[3]->rank(), true, graph);
  Edge* result = graph.add("QLinearConv", inputs, except_defaults(attributes, {{"channels_last", is_last ? 1 : 0}}));
  return {is_last ? move_channels(result, in[3]->rank(), false, graph) : result};
}

Edges image_scaler(Attributes& attributes, const Edges& in, Builder& graph) {
  Edge* scaled = graph.add("Mul", {in[0], graph.scalar_like(attributes.get("scale", 1.0F), in[0])});
  const Floats bias = attributes.get("bias", Floats());
  if (bias.empty()) return {scaled};
  return {graph.add(
      "Add", {scaled, graph.add("CastLike", {graph.constant(Tensor::from({std::ssize(bias), 1, 1}, bias)), in[0]})})};
}

// Only the rows that are looked up are dequantized.
Edges quantized_embedding(Attributes& attributes, const Edges& in, Builder& graph) {
  enum { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask, kScales, kZeros = kScales + 5 };
  const auto dequantized = [&](Edge* codes, int table) {
    if (in[table] == nullptr || in[kScales + table - kWords] == nullptr)
      fail(ErrorCode::InvalidModel, "input {} or its scale is missing", table);
    return graph.add("DequantizeLinear", {codes, in[kScales + table - kWords], in[kZeros + table - kWords]});
  };
  const auto rows = [&](int table, Edge* indices) {
    return dequantized(graph.add("Gather", {in[table], indices}), table);
  };
  Edge* length = graph.add("Shape", {in[kIds]}, {{"start", 1}});
  Edge* positions = graph.add("Slice", {in[kPositions], graph.ints({0}), length, graph.ints({0})});
  Edge* sum = graph.add("Add", {rows(kWords, in[kIds]), dequantized(positions, kPositions)});
  if (in[kSegmentIds] != nullptr) sum = graph.add("Add", {sum, rows(kSegments, in[kSegmentIds])});
  Edge* result = graph.add("LayerNormalization", {sum, dequantized(in[kGamma], kGamma), dequantized(in[kBeta], kBeta)},
                           {{"epsilon", attributes.get("epsilon", 1e-12F)}});
  Edge* one = graph.constant(Tensor::from<int32_t>({}, {1}));
  Edge* kept = in[kMask] != nullptr ? graph.add("CastLike", {graph.add("Equal", {in[kMask], one}), one})
                                    : graph.add("Sub", {in[kIds], in[kIds]});
  return {result, graph.add("ReduceSum", {kept, graph.ints({1})}, {{"keepdims", 0}})};
}

Edges linear_attention(Attributes& attributes, const Edges& in, Builder& graph) {
  return graph.node("LinearAttention", in, except_defaults(attributes, {{"state_window", 0}}), 2).outputs();
}

Edges causal_conv(Attributes& attributes, const Edges& in, Builder& graph) {
  const bool is_last = attributes.get("channels_last", false);
  if (is_last && in[0]->rank() != 3)
    fail(ErrorCode::UnsupportedOperator, "channels_last is supported only for an input of rank 3");
  const auto turned = [&](Edge* value) {
    return is_last && value != nullptr ? move_channels(value, 3, true, graph) : value;
  };
  const Node& conv = graph.node("CausalConvWithState", {turned(in[0]), in[1], in[2], turned(in[3])},
                                except_defaults(attributes, {{"channels_last", is_last ? 1 : 0},
                                                             {"ndim", 1},
                                                             {"state_window", 0},
                                                             {"state_update_capacity", 0},
                                                             {"state_channels_last", -1},
                                                             {"state_length", 0},
                                                             {"input_channel_offset", 0},
                                                             {"input_channels", 0}}),
                                2);
  return {turned(conv.output(0)), turned(conv.output(1))};
}

}  // namespace

void add_spelling_ops(Registry& ops) {
  ops.expand("ImageScaler", since(1), image_scaler);
  ops.expand("com.microsoft.NhwcMaxPool", since(1), max_pool_channels_last);
  ops.expand("com.microsoft.QLinearConv", since(1), quantized_conv).inputs(8, 9);
  ops.expand("com.microsoft.QEmbedLayerNormalization", since(1), quantized_embedding).inputs(1, 18);
  ops.expand("com.microsoft.LinearAttention", since(1), linear_attention).inputs(3, 6);
  ops.expand("com.microsoft.CausalConvWithState", since(1), causal_conv).inputs(2, 4);
}

}  // namespace whimbrel
