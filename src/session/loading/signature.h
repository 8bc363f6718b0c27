#pragma once

#include <list>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "model/onnx/build_graph.h"
#include "whimbrel/session.h"

namespace whimbrel {

// A run's request in terms of a plan.
struct RunRequest {
  GraphRequest graph;
  // For each of that graph's inputs; null where it is not fed.
  std::vector<const Value*> inputs;
  // Positions among that graph's outputs.
  std::vector<int> outputs;
  // Values that are fed under another shape.
  std::list<Value> reshaped;
};

// The names and types by which a caller talks to a model.
class Signature {
 public:
  explicit Signature(const Model& model);

  const std::vector<ValueInfo>& inputs() const { return inputs_.required; }
  const std::vector<ValueInfo>& overridable() const { return inputs_.overridable; }
  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  // The outputs of the main graph's nodes, sorted.
  const Strings& inner_names() const { return inner_names_; }

  // Throws InvalidArgument for an unknown name, or for a value that does not fit its declaration.
  RunRequest bind(const Inputs& inputs, const Strings& names) const;

  // From now on every request feeds all overridable inputs, with these values where the caller gives none.
  void always_feed(Inputs defaults) { defaults_ = std::move(defaults); }
  // The graph of a run that asks for nothing special.
  GraphRequest main_graph() const;

  // Throws InvalidArgument unless input `index` is optional.
  void check_missing(size_t index) const;

 private:
  void bind_inputs(const Inputs& inputs, RunRequest& request) const;
  void bind_outputs(const Strings& names, RunRequest& request) const;

  InputSignature inputs_;
  std::vector<ValueInfo> outputs_;
  Strings inner_names_;
  Inputs defaults_;
  // The overridable inputs are numbered after the required ones.
  std::unordered_map<std::string, size_t> input_positions_;
  std::unordered_map<std::string, int> output_positions_;
};

}  // namespace whimbrel
