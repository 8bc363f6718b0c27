#pragma once

#include <memory>

#include "exec/plan.h"

namespace whimbrel {

// `graph` is the one that was planned. With `is_owners_result`, its outputs are those of the node that owns it.
std::shared_ptr<const Subgraph> planned_subgraph(std::unique_ptr<Plan> plan, const Graph& graph, bool is_owners_result);

// For an If with those branches: the pairs of an output and an input that may be the same memory, because each branch
// updates that captured cache in place, passes it on unread, or does not use it. Its captures start at `first_capture`.
std::vector<std::pair<int, int>> cache_updates_of_branches(std::span<const std::shared_ptr<const Subgraph>> branches,
                                                           int first_capture);

}  // namespace whimbrel
