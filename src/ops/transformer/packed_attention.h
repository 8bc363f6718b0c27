#pragma once

#include <vector>

#include "model/graph/builder.h"
#include "ops/attributes.h"

namespace whimbrel {

// The part of com.microsoft's Attention that follows its projection, with that operator's attributes. `qkv` is
// [batch, length, Q's width + K's + V's], bias included, and the other edges may be null. Returns the node's outputs:
// the result and, if it is asked for, the present cache.
std::vector<Edge*> attend_to_packed(Attributes& attributes, Edge* qkv, Edge* mask_index, Edge* past,
                                    Edge* attention_bias, Builder& graph);

}  // namespace whimbrel
