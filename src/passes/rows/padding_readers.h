#pragma once

#include <unordered_set>
#include <vector>

#include "model/graph/graph.h"
#include "ops/registry.h"

// What becomes of the positions that a region of packed rows leaves out.
namespace whimbrel {

// Says that a node's result does not depend on its other operand at the positions where `mask`, which starts with the
// batch and the length, holds `value`. Only a run can tell whether those are the positions that are left out.
struct PaddingGuard {
  Edge* mask;
  float value;
};

using IsReady = std::function<bool(const Edge*)>;

// The guard of a multiplication by a mask, or of a selection by one, over its input `padded`. Its mask is ready.
std::optional<PaddingGuard> guard_of(const Node& node, int padded, const IsReady& is_ready);

struct PaddingReach {
  // Whether a position that is left out may change a real one.
  bool is_read = false;
  // Whether such positions are part of an output.
  bool is_returned = false;
  // The two flags above assume that every one of these masks hides the skipped positions.
  std::vector<PaddingGuard> guards;
};

// Follows the positions that are left out, from the values that have them through the rest of the graph.
PaddingReach trace_padding(const Graph& graph, std::unordered_set<const Edge*> padded, const Registry& operators,
                           const IsReady& is_ready);

// The start and end of the positions that a Gather or Slice takes.
std::optional<std::pair<int64_t, int64_t>> selected_positions(const Node& node);

}  // namespace whimbrel
