#pragma once

#include <unordered_map>

#include "server/protocol/inference.h"

namespace whimbrel::server {

/// A model's inputs, and those of its outputs that the protocol can carry.
struct Signature {
  /// Throws InvalidArgument if the model cannot be served at all.
  explicit Signature(const Session& session);

  // Each throws a RequestError that names the input or output.
  void check_batchable() const;
  void check(const Inputs& given) const;
  /// The places in `outputs` of those that a request wants.
  std::vector<size_t> choose(const std::vector<RequestedOutput>& requested) const;

  /// Zeros, with 1 for each free size.
  Inputs sample_inputs() const;

  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<std::string> left_out;

 private:
  using Places = std::unordered_map<std::string, size_t>;
  Places input_places_;
  Places output_places_;
};

}  // namespace whimbrel::server
