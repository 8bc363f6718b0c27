#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

// Faster arithmetic is welcome where only the rounding changes. This finds where a later node would show more than
// that, and marks the nodes before it for the passes and the kernels:
//
// - kKeepsExact, where a value that may be exact, such as a count or a zero, reaches a discontinuity, such as a
//   comparison, Floor, or a division near 0. Such a node is computed as it is written.
// - kKeepsDenormals, where a tiny value reaches a logarithm, a division or a comparison with 0.
//
// It also rounds a widened half-precision value again before a comparison or the like. An ordinary network gets no
// marks: its weights, biases and normalizations leave nothing exact, and its epsilons cover what is tiny.
void keep_visible_rounding(Graph& graph, const Registry& operators);

inline bool keeps_exact(const Node& node) { return node.find(kKeepsExact) != nullptr; }
inline bool keeps_denormals(const Node& node) { return node.find(kKeepsDenormals) != nullptr; }

}  // namespace whimbrel
