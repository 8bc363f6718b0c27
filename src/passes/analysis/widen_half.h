#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

// Puts a node that reads float16 or bfloat16 between casts, so that it runs in float32. A chain of such nodes stays in
// float32 from end to end. The outputs' types must have been inferred. Returns whether the node has been replaced.
bool widen_half(Graph& graph, Node& node, HalfInputs policy);

// If the node has been widened, its readers get its first result as the model's type would hold it.
void round_to_half_again(Graph& graph, Node& node);

}  // namespace whimbrel
