#pragma once

#include <string>
#include <vector>

#include "whimbrel/export.h"
#include "whimbrel/session.h"

namespace whimbrel {

/// Inputs and outputs that are named ahead of Session::run_bound(), and kept from run to run. Each output goes either
/// to a buffer of the caller's or to memory that the run allocates. One thread at a time may use it.
///
/// One tensor may be bound as an input and as an output. If it is a key or value cache that the model only updates, the
/// run writes the new rows in place and copies nothing. Any other is overwritten when the run ends.
class WHIMBREL_API Binding {
 public:
  /// For that session, and any other with the same inputs.
  explicit Binding(const Session& session);

  /// Runs read the value's memory as it is then. It replaces an earlier value of that name. Throws InvalidArgument if
  /// the model has no such input.
  void bind_input(const std::string& name, Value value);

  /// Each run allocates this output anew. The name may also be that of a value between nodes.
  void bind_output(const std::string& name);
  /// Each run writes this output to `buffer`, which must have its exact type and shape. It may be on the session's
  /// device.
  void bind_output(const std::string& name, Tensor buffer);
  /// Each run allocates this output anew on the session's device, and leaves it there.
  void bind_output_on_device(const std::string& name);

  void clear_inputs();
  void clear_outputs();

  /// In the order in which they were first bound.
  const std::vector<std::string>& output_names() const { return output_names_; }
  /// In the same order: each buffer, or what the last successful run allocated, or None before that.
  const std::vector<Value>& outputs() const { return outputs_; }

 private:
  friend class Session;

  std::vector<std::string> known_inputs_;
  Inputs inputs_;
  std::vector<std::string> output_names_;
  /// Of type Undefined where the run allocates. Such a one has a device if the output is to stay there.
  std::vector<Tensor> buffers_;
  std::vector<Value> outputs_;
};

}  // namespace whimbrel
