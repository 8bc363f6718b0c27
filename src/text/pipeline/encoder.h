#pragma once

#include <functional>
#include <span>
#include <stop_token>
#include <vector>

#include "whimbrel/tensor_batcher.h"
#include "whimbrel/tokenizer.h"

namespace whimbrel::text {

// The ONNX model as a function from tokens to one of its outputs. Any threads may call it at once.
class Encoder {
 public:
  using Execute = std::function<std::vector<Value>(const Inputs&, const RunOptions&)>;

  // Throws InvalidModel if the model has an input that no tokenizer gives.
  Encoder(const Session& session, int64_t first_position, Execute execute);

  // Of a model that takes only one length; otherwise 0.
  int64_t fixed_length() const { return fixed_length_; }

  // For each input: all of the model's outputs, as std::vector<Value>, which are those that it would get alone.
  std::vector<detail::Outcome> run(std::span<const std::vector<Token>* const> inputs,
                                   const std::stop_token& stop) const;

 private:
  Inputs feed(const std::vector<Token>& tokens) const;

  const std::vector<ValueInfo> declared_;
  const int64_t first_position_;
  const int64_t fixed_length_;
  const detail::TensorBatching batching_;
};

}  // namespace whimbrel::text
