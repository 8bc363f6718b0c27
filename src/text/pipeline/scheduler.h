#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <span>

#include "text/pipeline/encoder.h"
#include "text/pipeline/fair_share.h"
#include "whimbrel/text.h"

namespace whimbrel::text {

// Packs the inputs of all calls into runs. Calls of similar size share a lane, and lanes share the time, so a small
// call never queues behind a large one. A large call is cut into parts, and takes turns with the others of its lane.
class Scheduler {
 public:
  // Writes one input's row of the result, from the model's outputs for it.
  using Finish =
      std::function<void(const std::vector<Value>& outputs, size_t tokens, const detail::TextJob&, std::span<float>)>;

  struct Options {
    int64_t batch_tokens;
    int64_t queue_capacity;
    int parallel_batches;
  };

  // `encoder` must outlive it.
  Scheduler(const Encoder& encoder, Finish finish, const Options& options);
  // Fails the calls that wait, and waits for the runs under way.
  ~Scheduler();

  // For a run that a scheduler has started on this thread, between its nodes.
  static void give_way();

  // The job's `dimensions` are set.
  void submit(detail::TextJob job, const RequestOptions& request, WhenFull when_full,
              std::function<void(detail::TextResult)> done);
  int64_t queued() const;

 private:
  struct Call;
  struct Part;
  struct Lane {
    Lane(detail::Batcher::Function function, const BatcherOptions& options) : batcher(std::move(function), options) {}

    std::atomic<int64_t> unfinished_tokens = 0;
    detail::Batcher batcher;
  };

  void submit_part(const std::shared_ptr<Call>& call, size_t part, WhenFull when_full);
  void on_part_done(const std::shared_ptr<Call>& call, const std::exception_ptr& error);
  void submit_more(const std::shared_ptr<Call>& call);
  std::vector<detail::Outcome> run_batch(size_t lane, const std::vector<detail::Payload>& parts,
                                         const std::stop_token& stop);

  const Encoder& encoder_;
  const Finish finish_;
  const Options options_;
  FairShare shares_;
  // `parallel_batches` for each class of size.
  std::deque<Lane> lanes_;
};

}  // namespace whimbrel::text
