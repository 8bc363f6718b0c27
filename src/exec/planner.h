#pragma once

#include "exec/plan.h"

namespace whimbrel {

struct PlanOptions {
  const Registry& operators;
  // The threads that pack the weights.
  const Compute& compute;
  bool low_memory = false;
  // Null for the CPU alone.
  Placer* placer = nullptr;
  bool allows_bfloat16 = false;
  bool flushes_denormals = false;
  const StopSource* stop = nullptr;
};

// Takes the weights out of the graph as it packs them, so the graph is of no use afterwards.
std::unique_ptr<Plan> make_plan(Graph& graph, const PlanOptions& options);

// Such as "my.domain.Op (opset 1)".
std::string describe_operator(const Node& node);

}  // namespace whimbrel
