#pragma once

#include <vector>

#include "model/graph/builder.h"
#include "ops/attributes.h"

namespace whimbrel {

// A MatMulNBits with the input g_idx, which gives each step of the depth its block, as GPTQ's reordering does. The
// result is one without it: its depth is sorted by block, and the activations are gathered in that order.
Edge* ungroup_weights(Attributes& attributes, const std::vector<Edge*>& inputs, Builder& graph);

}  // namespace whimbrel
