// com.microsoft.nchwc, which ONNX Runtime writes into a model that it saves at its default level. A tensor of shape
// [N, C, H, W] then lies in memory as [N, C / block, H, W, block], and so do the filters, in their own way. Each of
// these operators becomes the standard one between two conversions, which cancel between neighbours.
#include <algorithm>

#include "base/platform/cpu_info.h"
#include "cpu/gemm/block.h"
#include "cpu/move/transpose.h"
#include "model/graph/builder.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

using Edges = std::vector<Edge*>;

// The NCHWc block size. The file does not record it: ONNX Runtime assumes that of the CPU it runs on, and so do we.
int64_t block_size() {
#if defined(__x86_64__)
  return detected_cpu_level() == CpuLevel::Avx512 ? 16 : 8;
#else
  return 16;
#endif
}

void expect_blocks(Dim channels) {
  if (!differ(channels / block_size() * block_size(), channels)) return;
  fail(ErrorCode::InvalidModel,
       "{} channels are no whole blocks of {}, so ONNX Runtime has saved the model for another kind of CPU; use the "
       "original model",
       channels, block_size());
}

class Reorder final : public Operator {
 public:
  Reorder(Attributes& /*attributes*/, bool to_blocks) : to_blocks_(to_blocks) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, shape_of_rank(io, 0, 4));
    expect_blocks(io.shape(0)[1]);
  }

  void run(Call& io) const override {
    const Shape& shape = io.input(0).shape();
    const int64_t positions = shape[2] * shape[3];
    const int64_t blocks = shape[0] * shape[1] / block_size();
    cpu::transpose(io.input<float>(0), io.output<float>(0),
                   to_blocks_ ? Shape{blocks, block_size(), positions} : Shape{blocks, positions, block_size()},
                   {0, 2, 1}, sizeof(float), io.compute());
  }

 private:
  bool to_blocks_;
};

Edge* blocked(Edge* plain, Builder& graph) { return graph.add("whimbrel.ToBlocks", {plain}); }

Edge* plain(Edge* blocks, Builder& graph) {
  if (blocks == nullptr) return nullptr;
  const Node* maker = blocks->producer;
  return maker != nullptr && maker->op == "whimbrel.ToBlocks" ? maker->input(0)
                                                              : graph.add("whimbrel.FromBlocks", {blocks});
}

Shape fixed_shape(const Edge* edge) {
  if (edge->rank() < 0) throw Undecided();
  if (edge->rank() != 4)
    fail(ErrorCode::InvalidModel, "'{}' has rank {}, but must have rank 4", edge->name, edge->rank());
  return to_shape(*edge->facts.shape);
}

Edges reorder_input(Attributes& attributes, const Edges& in, Builder& graph) {
  const bool is_last = attributes.get("channels_last", false);
  if (in[0]->rank() != 4) throw Undecided();
  const int64_t channels = (*in[0]->facts.shape)[is_last ? 3 : 1].number();
  Edge* image = is_last ? graph.add("Transpose", {in[0]}, {{"perm", Ints{0, 3, 1, 2}}}) : in[0];
  if (const int64_t missing = round_up(channels, block_size()) - channels; missing > 0)
    image = graph.add("Pad", {image, graph.ints({0, 0, 0, 0, 0, missing, 0, 0})});
  return {blocked(image, graph)};
}

Edges reorder_output(Attributes& attributes, const Edges& in, Builder& graph) {
  const auto channels = attributes.require<int64_t>("channels");
  Edge* image = plain(in[0], graph);
  if (in[0]->rank() != 4 || (*in[0]->facts.shape)[1] != channels)
    image = graph.add("Slice", {image, graph.ints({0}), graph.ints({channels}), graph.ints({1})});
  return {attributes.get("channels_last", false) ? graph.add("Transpose", {image}, {{"perm", Ints{0, 2, 3, 1}}})
                                                 : image};
}

// Filters with few input channels are blocked by their outputs alone, and unless they are depthwise, read a plain
// image.
Edges convolution(Attributes& attributes, const Edges& in, Builder& graph) {
  const Shape shape = fixed_shape(in[1]);
  const int64_t block = block_size();
  const int64_t inner = shape[1] >= block ? block : 1;
  expect_blocks(shape[0]);
  if (inner > 1) expect_blocks(shape[1]);
  Edge* stored = graph.add(
      "Reshape", {in[1], graph.ints({shape[0] / block, shape[1] / inner, shape[2] * shape[3], inner, block})});
  Edge* turned = graph.add("Transpose", {stored}, {{"perm", Ints{0, 4, 1, 3, 2}}});
  Edge* filters = graph.add("Reshape", {turned, graph.ints({shape.begin(), shape.end()})});
  const bool reads_blocks = inner > 1 || attributes.get<int64_t>("group", 1) > 1;
  Edge* result = graph.add("com.microsoft.FusedConv",
                           {reads_blocks ? plain(in[0], graph) : in[0], filters, in[2], plain(in[3], graph)},
                           attributes.whole_node().attributes);
  return {blocked(result, graph)};
}

Edges pool(Attributes& attributes, const Edges& in, Builder& graph) {
  const Node& node = attributes.whole_node();
  return {blocked(graph.add(node.op.substr(node.op.rfind('.') + 1), {plain(in[0], graph)}, node.attributes), graph)};
}

Edges upsample(Attributes& attributes, const Edges& in, Builder& graph) {
  const auto scales = attributes.require<Ints>("scales");
  Edge* factors = graph.constant(Tensor::from({std::ssize(scales)}, Floats(scales.begin(), scales.end())));
  Edge* result = graph.add("Resize", {plain(in[0], graph), nullptr, factors},
                           {{"mode", attributes.get<std::string>("mode", "nearest")},
                            {"nearest_mode", "floor"},
                            {"coordinate_transformation_mode",
                             attributes.get<std::string>("coordinate_transformation_mode", "asymmetric")}});
  return {blocked(result, graph)};
}

}  // namespace

void add_blocked_layout_ops(Registry& ops) {
  const std::string domain = "com.microsoft.nchwc.";
  ops.add<Reorder>("whimbrel.ToBlocks", since(1), true);
  ops.add<Reorder>("whimbrel.FromBlocks", since(1), false);
  ops.expand(domain + "ReorderInput", since(1), reorder_input);
  ops.expand(domain + "ReorderOutput", since(1), reorder_output);
  ops.expand(domain + "Conv", since(1), convolution).inputs(2, 4);
  for (const char* name : {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"})
    ops.expand(domain + name, since(1), pool);
  ops.expand(domain + "Upsample", since(1), upsample);
}

}  // namespace whimbrel
