#include <cmath>
#include <numbers>

#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"
#include "passes/match/pattern.h"

namespace whimbrel {
namespace {

void fuse_gelu(Graph& graph) {
  const Pattern x = any();
  rewrite(graph, x * 0.5 * (1 + op("Erf", {x / std::numbers::sqrt2})),
          [&](const Match& match) { return match.emit("Gelu", {match[x]}); });

  const Pattern cubic = x + (0.044715 * op("Pow", {x, 3}) | 0.044715 * x * x * x);
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Pattern argument = slope * cubic | slope * x * (1 + 0.044715 * x * x);
  rewrite(graph, x * 0.5 * (1 + op("Tanh", {argument})), [&](const Match& match) {
    return match.emit("Gelu", {match[x]}, {{"approximate", "tanh"}});
  });
}

void fuse_swish(Graph& graph) {
  const Pattern x = any();
  const Pattern alpha = number();
  rewrite(graph, x * op("Sigmoid", {alpha * x}), [&](const Match& match) {
    return match.emit("Swish", {match[x]}, {{"alpha", match.value(alpha)}});
  });
}

void fuse_hard_swish(Graph& graph) {
  const Pattern x = any();
  const Pattern gate = op("HardSigmoid", {x});
  rewrite(graph, x * gate | x * op("Clip", {x + 3, 0, 6}) / 6, [&](const Match& match) -> Edge* {
    if (const Node* node = match.node(gate)) {
      if (std::abs(node->attribute("alpha", 0.2F) * 6 - 1) > 1e-6 || node->attribute("beta", 0.5F) != 0.5F)
        return nullptr;
    }
    return match.emit("HardSwish", {match[x]});
  });
}

}  // namespace

void fuse_activations(Graph& graph, const Registry& /*operators*/) {
  fuse_gelu(graph);
  fuse_swish(graph);
  fuse_hard_swish(graph);
}

}  // namespace whimbrel
