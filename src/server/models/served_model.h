#pragma once

#include <atomic>
#include <deque>
#include <mutex>

#include "server/models/catalog.h"
#include "server/models/exchange.h"
#include "server/models/signature.h"
#include "server/models/statistics.h"
#include "server/runtime/workers.h"
#include "whimbrel/instance_pool.h"
#include "whimbrel/tensor_batcher.h"
#include "whimbrel/text.h"

namespace whimbrel::server {

/// How far a request has come, for the statistics and the log.
struct Progress {
  std::string id = {};
  std::optional<std::chrono::microseconds> timeout = std::nullopt;
  int64_t rows = 1;
  Clock::TimePoint decoding = std::chrono::steady_clock::now();
  Clock::TimePoint queued = {};
  Clock::TimePoint started = {};
  Clock::TimePoint ended = {};
};

/// One version of a model, behind its pool and its batchers. Any threads may call it at once.
class ServedModel : public std::enable_shared_from_this<ServedModel> {
 public:
  /// Loads the model, and warms each instance. `workers` encode the large replies.
  ServedModel(std::string name, ModelSource source, Workers& workers, Gate& gate, bool log_requests,
              const std::stop_token& stop);

  /// Decodes the request on this thread, and returns without waiting for its turn. The request keeps the model alive.
  void infer(std::shared_ptr<TensorExchange> exchange);

  /// Null unless it is a text model. Its runs go through the pool, and count in the statistics.
  const detail::TextModel* text() const { return text_ ? &*text_ : nullptr; }
  RequestOptions request_options(const Exchange& exchange, const Scheduling& scheduling) const;
  /// Counts and logs a request, and finishes its exchange. Null stands for success.
  void conclude(Exchange& exchange, const Progress& progress, const std::exception_ptr& failure);

  const std::string& name() const { return name_; }
  const std::string& version() const { return version_; }
  const ModelSource& source() const { return source_; }
  const Signature& signature() const { return signature_; }
  bool batches() const { return !batchers_.empty(); }

  Statistics statistics() const;
  PoolDiagnostics diagnostics() const { return pool_.diagnostics(); }
  /// Empty if batching is off.
  std::optional<BatchingDiagnostics> batching() const;
  /// The requests that wait, in the batchers and in the pool.
  int64_t queued() const;

 private:
  struct Execution;
  struct Job;
  /// A batcher runs one batch at a time, so there is one for each instance.
  struct InstanceBatcher {
    InstanceBatcher(detail::Batcher::Function function, const BatcherOptions& options)
        : batcher(std::move(function), options) {}

    std::atomic<int64_t> unfinished = 0;
    detail::Batcher batcher;
  };

  Session build_instance(const InstanceContext& context, const std::stop_token& closing);
  std::vector<Value> run_on_pool(const Inputs& inputs, const RunOptions& options);
  void start_text();
  void start_batching();
  void add_batcher(const detail::TensorBatching& batching);
  std::vector<Value> execute(const Session& instance, Execution& run, std::stop_token stop);
  void submit(const std::shared_ptr<Job>& job);
  bool submit_to_batcher(const detail::TensorBatching& batching, const std::shared_ptr<Job>& job,
                         const RequestOptions& options);
  void on_outcome(const std::shared_ptr<Job>& job, const detail::Outcome& outcome);
  void reply(Job& job);
  void finish(Job& job, const std::exception_ptr& failure);
  RequestError refusal_for(const Exchange& exchange, const Progress& progress, const std::exception_ptr& failure) const;

  const std::string name_;
  const std::string version_;
  const ModelSource source_;
  Workers& workers_;
  Gate& gate_;
  const bool log_requests_;
  /// It ends the load, and the instances' warm-up.
  const std::stop_token loading_;
  /// A session that is never run. The instances share its packed weights, so rebuilding one reads no file.
  const Session weights_;
  Signature signature_;
  mutable std::mutex mutex_;
  Statistics statistics_;
  detail::Pool pool_;
  std::optional<detail::TensorBatching> batching_;
  std::deque<InstanceBatcher> batchers_;
  std::optional<detail::TextModel> text_;
};

}  // namespace whimbrel::server
