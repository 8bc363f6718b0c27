#pragma once

#include "model/graph/graph.h"

namespace whimbrel {

// If the node is a valid If with a constant condition, puts the chosen branch's nodes in its place and returns true.
bool inline_known_branch(Graph& graph, Node& node);

}  // namespace whimbrel
