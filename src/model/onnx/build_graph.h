#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/graph/graph.h"
#include "model/onnx/model.h"

namespace whimbrel {

// Which of a model's possible graphs to build.
struct GraphRequest {
  // The inputs that have a default and are fed all the same. The others become constants.
  Strings overridden;
  // Values between nodes, which become outputs after the declared ones.
  Strings exposed;
  // Takes inputs' dimensions of one name to be equal. Nothing checks that, so it is only for showing shapes to people.
  bool trust_dimension_names = false;

  auto operator<=>(const GraphRequest&) const = default;
};

// The main graph's declared inputs, split by whether a run must feed them.
struct InputSignature {
  std::vector<ValueInfo> required;
  std::vector<ValueInfo> overridable;
};

InputSignature input_signature(const Model& model);

// The outputs of the main graph's nodes, in the file's order.
Strings node_output_names(const Model& model);

// Resolves names, orders nodes, inlines functions and closes subgraphs. The graph's inputs are the required ones,
// then the overridden ones. Throws InvalidModel, naming the node, for a broken structure.
std::unique_ptr<Graph> build_graph(const Model& model, const GraphRequest& request, const Limits& limits);

}  // namespace whimbrel
