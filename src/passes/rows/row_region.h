#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

// A fused product of rows with float or block-quantized weights.
bool is_weight_product(const Node* node);
// One of those that has several outputs.
bool is_product_group(const Node* node);

// Whether each position (batch, step) of a node's float outputs depends on that position of its variable inputs alone.
bool works_by_position(const Node& node, const Registry& operators);

// Nodes that run on packed rows, as ops/transformer/row_ranges.h describes them. Each output is unpacked again for the
// readers outside; where there are none, that node is dead.
//
// Symbols seldom prove that all the values have one batch and length. So the node that chooses the ranges gets, as
// further inputs, a value of each pair of sizes that the region assumes, and compares them in each run.
class RowRegion {
 public:
  // `chooser` is the node that selects the rows, and its last input is the region's first value. `is_ready` says
  // whether a value is computed before the chooser.
  RowRegion(Graph& graph, Node& chooser, std::function<bool(const Edge*)> is_ready);

  Edge* ranges() const { return chooser_.output(); }
  bool makes(const Edge* edge) const { return edge != nullptr && results_.contains(edge); }
  // The outputs of the region's nodes, in their original padded layout.
  const std::unordered_set<const Edge*>& results() const { return results_; }

  // Both add a node to the region if it can work on packed rows. Call them in topological order.
  void add_by_position(Node& node);
  void add_reshape(Node& node);
  void add_shape(Node& node);
  // For a node that knows the packed form. Its first `inputs` are made in the region.
  void add_aware(Node& node, int inputs);

 private:
  bool assumes_sizes_of(const Edge* edge) const;
  void check_in_runs(Edge* edge);
  Edge* like(const Edge* plain);
  Edge* packed(Edge* plain, Node& reader);
  void move_outputs(Node& node);

  Graph& graph_;
  Node& chooser_;
  std::function<bool(const Edge*)> is_ready_;
  std::vector<std::pair<Dim, Dim>> assumed_;
  Dim packed_batch_;
  Dim packed_length_;
  std::unordered_map<const Edge*, Edge*> packed_;
  std::unordered_set<const Edge*> results_;
};

}  // namespace whimbrel
