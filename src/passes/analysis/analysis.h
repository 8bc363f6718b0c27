#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"
#include "passes/analysis/evaluate.h"

namespace whimbrel {

// Walks a graph in running order. It checks each node, expands it if it is written as others, works out its outputs'
// facts, widens half precision, and folds what is constant.
class Analysis {
 public:
  Analysis(const Registry& operators, const Limits& limits, bool fold_constants, bool adds_no_nodes = false)
      : operators_(operators),
        limits_(limits),
        evaluator_(limits),
        fold_(fold_constants),
        adds_no_nodes_(adds_no_nodes) {}

  // For a model's main graph. A node that no input could make valid is InvalidModel.
  void check(Graph& graph) { walk(graph, true); }

  // For subgraphs, and for the nodes that a pass has added. A shape rule that fails is left to fail in a run, because
  // a branch that is never taken may be wrong for the shapes at hand.
  void update(Graph& graph) { walk(graph, false); }

  // If set, it may add to the facts of each node's outputs, before later nodes see them.
  std::function<void(Node&)> refine;

 private:
  void walk(Graph& graph, bool strict);
  void visit(Graph& graph, Node& node, bool strict);
  void infer(Graph& graph, Node& node, const Operator* op, bool strict);
  void fold(Graph& graph, Node& node, const Operator& op, const OperatorEntry& entry);

  const Registry& operators_;
  const Limits& limits_;
  Evaluator evaluator_;
  bool fold_;
  bool adds_no_nodes_;
};

}  // namespace whimbrel
