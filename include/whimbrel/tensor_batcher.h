#pragma once

#include <map>
#include <string>
#include <vector>

#include "whimbrel/micro_batcher.h"
#include "whimbrel/session.h"

namespace whimbrel {

struct TensorBatcherOptions {
  BatcherOptions batching = {.max_tokens = 4096, .max_padding = 0.1};
  /// What fills an input's rows up to the longest; 0 for those that are not named.
  std::map<std::string, double> pad_values = {};
  /// Runs a batch in the session's place, for example on an InstancePool. It returns all outputs.
  std::function<std::vector<Value>(const Inputs&, const RunOptions&)> execute = nullptr;
};

/// Pads, stacks, runs, splits and unpads requests for a session. Any threads may call it at once.
///
/// Every input and output has the batch as its first axis. An input whose second axis is free in the model is padded
/// along it, so the model must ignore padding, as it does with an attention mask. A request that makes the model fail
/// does not fail its neighbours.
class WHIMBREL_API TensorBatcher {
 public:
  /// If session.mixes_rows(), it says so on standard error.
  explicit TensorBatcher(const Session& session, const TensorBatcherOptions& options = {});

  /// Each returns all of the model's outputs. The inputs' memory must stay valid until the batch has run, which a
  /// cancelled request does not wait for: cancel only those whose tensors own it.
  std::vector<Value> run(Inputs inputs, const RequestOptions& options = {});
  std::vector<Value> try_run(Inputs inputs, const RequestOptions& options = {});
  std::future<std::vector<Value>> submit(Inputs inputs, const RequestOptions& options = {},
                                         WhenFull when_full = WhenFull::Block);

  void close() { core_.close(); }

 private:
  Session session_;
  detail::Batcher core_;
};

namespace detail {

/// Its items come from tensor_batch_item, and its results are std::vector<Value>.
WHIMBREL_API Batcher::Function tensor_batch_function(const Session& session, const TensorBatcherOptions& options);
WHIMBREL_API BatchItem tensor_batch_item(const Session& session, Inputs inputs);

}  // namespace detail
}  // namespace whimbrel
