#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "model/graph/graph.h"
#include "ops/registry.h"
#include "whimbrel/options.h"

namespace whimbrel {

struct PassOptions {
  const Registry& operators;
  const Limits& limits;
  OptimizationLevel level = OptimizationLevel::All;
  std::vector<std::string> disabled = {};
  // For a graph that is written back to a file, at the Basic level: nodes may only go, or have their inputs replaced.
  bool adds_no_nodes = false;
  bool per_row_quantization = false;
  const StopSource* stop = nullptr;
};

// Checks every node, works out the facts, and makes the graph and its subgraphs faster. At any level it also expands
// the operators that are written as others, and widens half precision.
void optimize(Graph& graph, const PassOptions& options);

// In running order.
std::vector<std::string> optional_pass_names();

}  // namespace whimbrel
