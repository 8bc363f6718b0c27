#pragma once

#include <string>
#include <vector>

#include "model/graph/graph.h"

namespace whimbrel {

// Writes nodes that take the place of another: they go just before it, and stand for the same nodes of the model.
// Standard operators have their meaning in the newest opset.
class Builder {
 public:
  Builder(Graph& graph, Node& anchor) : graph_(graph), anchor_(anchor) {}

  Node& node(std::string op, const std::vector<Edge*>& inputs, std::vector<Attribute> attributes, int outputs);
  // A node with one output.
  Edge* add(std::string op, const std::vector<Edge*>& inputs, std::vector<Attribute> attributes = {});

  Edge* constant(Tensor tensor);
  Edge* constant(ConstantPtr constant) { return graph_.add_constant(std::move(constant)); }
  // A one-dimensional int64 constant.
  Edge* ints(const Ints& values);
  // A scalar of the same type as `like`.
  Edge* scalar_like(double value, Edge* like);

 private:
  Graph& graph_;
  Node& anchor_;
};

}  // namespace whimbrel
