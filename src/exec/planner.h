#pragma once

#include "exec/plan.h"

namespace whimbrel {

struct NodePrecision {
  // As Origin::key() gives it.
  std::string node;
  Precision arithmetic;
  // Undefined for a node without weights.
  ElementType weights;
};

struct PlanOptions {
  const Registry& operators;
  // The threads that pack the weights.
  const Compute& compute;
  bool low_memory = false;
  // Null for the CPU alone.
  Placer* placer = nullptr;
  Precision precision = Precision::Float32;
  std::span<const std::string> float_nodes = {};
  bool flushes_denormals = false;
  const StopSource* stop = nullptr;
  // If set, it gets an entry for each node whose precision could be lowered, in subgraphs too.
  std::vector<NodePrecision>* precisions = nullptr;
};

// Takes the weights out of the graph as it packs them, so the graph is of no use afterwards.
std::unique_ptr<Plan> make_plan(Graph& graph, const PlanOptions& options);

// Such as "my.domain.Op (opset 1)".
std::string describe_operator(const Node& node);

}  // namespace whimbrel
