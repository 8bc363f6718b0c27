#pragma once

#include <map>
#include <string>
#include <vector>

#include "whimbrel/micro_batcher.h"
#include "whimbrel/session.h"

namespace whimbrel {

/// How requests share a run. Each includes those before it.
enum class BatchMode {
  Apart,  ///< They do not.
  Stack,  ///< Those of equal shapes are joined along the first axis.
  Pad,    ///< Shorter ones are filled up along their free second axis.
};

struct TensorBatcherOptions {
  BatcherOptions batching = {.max_tokens = 4096, .max_padding = 0.1};
  /// What fills an input's rows up to the longest; 0 for those that are not named. Any entry asks for BatchMode::Pad.
  std::map<std::string, double> pad_values = {};
  /// Runs a batch in the session's place, for example on an InstancePool. It returns all outputs.
  std::function<std::vector<Value>(const Inputs&, const RunOptions&)> execute = nullptr;
  /// Asks for more than the graph may prove. If the graph proves it wrong, that is InvalidArgument. If it proves
  /// nothing, some batches are compared with their requests alone, and requests run apart from the first difference.
  BatchMode at_least = BatchMode::Apart;
};

struct BatchingDiagnostics {
  BatchMode mode = BatchMode::Apart;
  /// False where the caller has asked for more than the graph proves.
  bool is_proven = true;
  /// The name of the node that keeps the graph from proving more, and why it does. Either may be empty.
  std::string node = {};
  std::string reason = {};
  std::int64_t padded_runs = 0;
  std::int64_t stacked_runs = 0;
  std::int64_t single_runs = 0;
  /// The batches that were compared with their requests alone.
  std::int64_t checks = 0;
};

WHIMBREL_API const char* to_string(BatchMode mode);
WHIMBREL_API std::string to_json(const BatchingDiagnostics& diagnostics);

namespace detail {

/// All of a TensorBatcher but its queue. Copies are the same object, and any threads may call it at once.
class WHIMBREL_API TensorBatching {
 public:
  TensorBatching(const Session& session, const TensorBatcherOptions& options);

  /// One that must run alone has no group.
  BatchItem item(Inputs inputs, const RequestOptions& options) const;
  /// A Batcher::Function, whose results are std::vector<Value>.
  std::vector<Outcome> operator()(const std::vector<Payload>& items, const std::stop_token& stop) const;
  BatchingDiagnostics diagnostics() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// Joins requests for a session into batches, as far as the model's graph proves that each still gets the answer that
/// it would get alone. Any threads may call it at once. A request that makes the model fail does not fail its
/// neighbours.
class WHIMBREL_API TensorBatcher {
 public:
  explicit TensorBatcher(const Session& session, const TensorBatcherOptions& options = {});

  /// Each returns all of the model's outputs. Memory that a tensor only views must stay valid until its request ends.
  std::vector<Value> run(Inputs inputs, const RequestOptions& options = {});
  std::vector<Value> try_run(Inputs inputs, const RequestOptions& options = {});
  std::future<std::vector<Value>> submit(Inputs inputs, const RequestOptions& options = {},
                                         WhenFull when_full = WhenFull::Block);

  BatchingDiagnostics diagnostics() const { return batching_.diagnostics(); }
  void close() { core_.close(); }

 private:
  detail::TensorBatching batching_;
  detail::Batcher core_;
};

}  // namespace whimbrel
