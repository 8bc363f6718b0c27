#pragma once

#include <optional>

#include "cpu/int8/codes.h"
#include "model/graph/graph.h"

// Questions that the quantization passes ask of a graph.
namespace whimbrel {

// The format of a QuantizeLinear or DequantizeLinear between float32 and bytes, if it is one constant for the tensor.
std::optional<cpu::CodeFormat> constant_format(const Node* node);

// Whether a node dequantizes constant weights. Folding leaves it for fuse_qdq, which may keep them narrow.
bool is_narrow_weight(const Node& node);

// Lets the analysis fold such a node after all.
void release_narrow_weight(Node& node);

// Where an integer or block product has its channels: how many axes follow them, and how many there are.
struct Channels {
  int axes_after;
  int64_t count;
};
std::optional<Channels> channels_of(const Node& product);

}  // namespace whimbrel
