#pragma once

#include <memory>

#include "exec/plan.h"

namespace whimbrel {

// `graph` is the one that was planned. With `is_owners_result`, its outputs are those of the node that owns it.
std::shared_ptr<const Subgraph> planned_subgraph(std::unique_ptr<Plan> plan, const Graph& graph, bool is_owners_result);

}  // namespace whimbrel
