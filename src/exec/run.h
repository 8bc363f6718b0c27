#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>

#include "exec/schedule.h"
#include "whimbrel/session.h"

namespace whimbrel {

// One run of a model: the state that its graph and subgraphs share.
class Run final : public RunContext {
 public:
  Run(Compute run_compute, const Limits& run_limits, const std::shared_ptr<Allocator>& result_allocator,
      const RunOptions& options);

  // Runs a main graph. `inputs` go by the plan's, and are moved from. The results own their memory.
  std::vector<Value> execute(const Schedule& schedule, std::span<Value> inputs);

  // Runs any graph. `leaves_run(i)` says whether result i will be handed to the caller, and so should be made in the
  // caller's memory.
  void execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Port> captures,
               std::span<Value> results, FunctionRef<bool(int)> leaves_run);

  uint64_t next_seed(uint64_t stream) override;

 private:
  void perform(const Plan& plan, const Step& step, const Call::Site& site, std::span<Facts> inferred);
  void perform_watched(const Plan& plan, const Step& step, Call& call, const Call::Site& site);
  Value detach(Value value) const;

  const RunOptions& options_;
  const bool watched_;
  const int64_t start_ns_;
  // An operator may run its subgraph on several threads at once.
  std::atomic<int64_t> steps_{0};
  std::mutex mutex_;
  std::optional<uint64_t> seed_;
  std::unordered_map<uint64_t, uint64_t> draws_;
};

}  // namespace whimbrel
