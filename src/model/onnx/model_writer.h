#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/onnx/byte_chain.h"
#include "model/onnx/tensor_reader.h"

namespace whimbrel {

// What becomes of the main graph when a model is written again.
struct GraphEdit {
  // A node of the file, perhaps with other inputs; or, without an index, an Identity that gives a value another name.
  struct Node {
    std::optional<size_t> index;
    std::optional<std::vector<std::string>> inputs = std::nullopt;
    std::string output = {};
  };

  // In the order in which they are written.
  std::vector<Node> nodes;
  std::set<std::string> dropped_initializers;
  std::vector<NamedConstant> new_initializers;
  // For a model below IR version 4, which lists its initializers as inputs: those inputs go, and the version rises.
  std::set<std::string> dropped_inputs;
  std::optional<int64_t> ir_version;
};

struct WrittenModel {
  ByteChain model;
  ByteChain external_data;
};

// Copies the model field by field, so that what the engine does not understand stays as it is. With a `location` the
// weights go to the external data, and otherwise all go into the model. The result points into the files.
WrittenModel write_model(ModelFiles& files, const GraphEdit& edit, const std::optional<std::string>& location);

}  // namespace whimbrel
