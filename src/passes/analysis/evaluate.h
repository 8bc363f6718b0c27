#pragma once

#include <vector>

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

// Runs single nodes at load, within a budget that keeps a small model from growing into a large one.
class Evaluator {
 public:
  explicit Evaluator(const Limits& limits);

  // A tensor for each of the node's outputs, or none at all if the node fails, makes something other than tensors, or
  // makes far more than it reads. A run then does the work, and reports any error. Omitted ones are Undefined.
  std::vector<Tensor> evaluate(const Node& node, const Operator& op, const OperatorEntry& entry,
                               const std::vector<Tensor>& inputs);

 private:
  const Limits& limits_;
  int64_t budget_;
};

}  // namespace whimbrel
