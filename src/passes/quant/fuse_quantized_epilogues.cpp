// Gives integer and block products their bias, residual and activation, and the QuantizeLinear after those.
#include "model/graph/builder.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/integer_node.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/quantized_edges.h"
#include "passes/match/epilogue.h"
#include "passes/quant/passes.h"

namespace whimbrel {
namespace {

// An optional constant's value for each channel.
std::optional<Floats> read_list(const Edge* edge, int64_t channels) {
  if (edge == nullptr) return Floats();
  if (!is_float(edge) || !edge->constant) return std::nullopt;
  if (const std::optional<float> single = scalar(edge)) return Floats(channels, *single);
  return edge->constant->size() == channels ? std::optional(floats_of(*edge)) : std::nullopt;
}

void fuse(Graph& graph, Node& node) {
  const std::optional<Channels> channels = channels_of(node);
  if (!channels || !is_float(node.output()) || node.input(FusedEpilogue::kResidual) != nullptr) return;
  std::optional<Floats> scale = read_list(node.input(FusedEpilogue::kScale), channels->count);
  std::optional<Floats> bias = read_list(node.input(FusedEpilogue::kBias), channels->count);
  if (!scale || !bias) return;
  Epilogue epilogue{.scale = std::move(*scale),
                    .bias = std::move(*bias),
                    .nodes = {&node},
                    .axes_after_channels = channels->axes_after,
                    .channels = channels->count};
  epilogue.gather();

  std::vector<Edge*> inputs = node.inputs();
  Node* next = epilogue.nodes.back()->output()->sole_reader();
  if (node.op != kBlockMatMul && epilogue.residual == nullptr && is(next, "QuantizeLinear") && constant_format(next)) {
    inputs.resize(IntegerNode::kInputs);
    inputs[IntegerNode::kYScale] = next->input(1);
    inputs[IntegerNode::kYZero] = next->input(2) != nullptr
                                      ? next->input(2)
                                      : Builder(graph, node).constant(Tensor(next->output()->facts.type, {}));
    epilogue.nodes.push_back(next);
  }
  if (epilogue.nodes.size() == 1) return;
  epilogue.emit(graph, node.op, {inputs[0], inputs[1]}, node.attributes,
                {inputs.begin() + FusedEpilogue::kResidual + 1, inputs.end()});
}

}  // namespace

void fuse_quantized_epilogues(Graph& graph, const Registry& /*operators*/) {
  for_each_backwards(graph, [&](Node& node) { fuse(graph, node); });
}

}  // namespace whimbrel
