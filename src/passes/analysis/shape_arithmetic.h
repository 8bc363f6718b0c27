#pragma once

#include <optional>

#include "passes/analysis/evaluate.h"

namespace whimbrel {

// Integer tensors up to this size may be shapes, and are followed element by element.
constexpr int64_t kLongestShapeTensor = 64;

// Sets Edge::ints of a node's outputs where they follow from shapes and constants.
void trace_shape_arithmetic(const Node& node, const Operator& op, const OperatorEntry& entry, Evaluator& evaluator);

// The only output of a node, where tracing has found a number for each of its elements.
std::optional<Tensor> known_ints(const Node& node);

}  // namespace whimbrel
