// Gives Conv and ConvTranspose their zero padding, BatchNormalization, bias, residual and activation.
#include <algorithm>

#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/exactness.h"
#include "passes/fuse/passes.h"
#include "passes/match/epilogue.h"

namespace whimbrel {
namespace {

// Keeps sums of pads far from overflow.
constexpr int64_t kWidestPad = 1 << 20;

void absorb_padding(Graph& graph, Node& conv) {
  const Node* pad = made_by(conv.input(0), "Pad");
  if (pad == nullptr || pad->input(3) != nullptr || conv.attribute<std::string>("auto_pad", "NOTSET") != "NOTSET")
    return;
  const std::optional<float> value = pad->input(2) != nullptr ? scalar(pad->input(2)) : pad->attribute("value", 0.0F);
  if (value != 0.0F || pad->attribute<std::string>("mode", "constant") != "constant") return;
  const size_t rank = conv.input(1)->rank();
  const std::optional<Ints> added = ints_argument(*pad, "pads", 1);
  Ints pads = conv.attribute("pads", Ints(2 * (rank - 2)));
  if (!added || added->size() != 2 * rank || pads.size() != 2 * (rank - 2)) return;
  auto target = pads.begin();
  for (size_t i = 0; i < added->size(); ++i) {
    const bool is_spatial = i % rank >= 2;
    if ((*added)[i] < 0 || (*added)[i] > (is_spatial ? kWidestPad : 0)) return;
    if (is_spatial) *target++ += (*added)[i];
  }
  conv.set("pads", pads);
  conv.absorb(*pad);
  graph.set_input(conv, 0, pad->input(0));
}

void fuse_into_conv(Graph& graph, Node& node) {
  const bool transposed = is(&node, "ConvTranspose");
  if (!transposed && !is(&node, "Conv")) return;
  const Edge* weights = node.input(1);
  if (!is_float(node.input(0)) || !is_float(weights) || !weights->constant || node.output()->rank() < 3) return;
  const Dim channels = (*node.output()->facts.shape)[1];
  const Edge* bias = node.input(2);
  if (!channels.is_number() || weights->constant->size() == 0 || (bias != nullptr && !bias->constant)) return;

  if (!transposed) absorb_padding(graph, node);
  Epilogue epilogue{.bias = bias != nullptr ? floats_of(*bias) : Floats(),
                    .nodes = {&node},
                    .axes_after_channels = weights->rank() - 2,
                    .channels = channels.number()};
  epilogue.gather();
  epilogue.emit(graph, "whimbrel." + node.op, {node.input(0), node.input(1)}, node.attributes);
}

// A BatchNormalization of images that no convolution can take over is a depthwise one of a single tap. As such it
// works in either layout, and takes the activation after it.
void rewrite_batch_norm(Graph& graph, Node& node) {
  if (!is(&node, "BatchNormalization") || !is_float(node.input(0)) || node.input(0)->rank() != 4 || keeps_exact(node))
    return;
  const std::optional<Affine> affine = batch_norm_as_affine(node);
  if (!affine || affine->scale.empty()) return;
  const auto channels = static_cast<int64_t>(affine->scale.size());
  Epilogue epilogue{.bias = affine->shift, .nodes = {&node}, .axes_after_channels = 2, .channels = channels};
  epilogue.gather();
  Edge* weights = Builder(graph, node).constant(Tensor::from({channels, 1, 1, 1}, affine->scale));
  epilogue.emit(graph, "whimbrel.Conv", {node.input(0), weights}, {{"group", channels}});
}

}  // namespace

void fuse_conv(Graph& graph, const Registry& /*operators*/) {
  for_each_backwards(graph, [&](Node& node) { fuse_into_conv(graph, node); });
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(),
                   [](const Node& node) { return node.op == "whimbrel.Conv"; }))
    return;
  for_each_backwards(graph, [&](Node& node) { rewrite_batch_norm(graph, node); });
}

}  // namespace whimbrel
