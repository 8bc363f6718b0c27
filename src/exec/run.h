#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>

#include "exec/frame.h"
#include "exec/schedule.h"
#include "whimbrel/options.h"

namespace whimbrel {

// One run of a model: the state that its graph and subgraphs share.
class Run final : public RunContext {
 public:
  Run(Compute run_compute, const Limits& run_limits, const std::shared_ptr<Allocator>& result_allocator,
      const RunOptions& options, Device* device = nullptr);

  // Runs a main graph. `inputs` go by the plan's, and are moved from. Without `homes` the results own their memory.
  // With one for each result, a result may have been made there, or may share any memory.
  std::vector<Value> execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Tensor> homes);

  // Runs any graph. `destination(i)` says, as an output's Port does, where result i is bound for.
  using Destination = FunctionRef<Port(int)>;
  void execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Port> captures,
               std::span<Value> results, Destination destination);

  uint64_t next_seed(uint64_t stream) override;

  // Null on the CPU provider.
  DeviceRun* device() const { return device_.get(); }

 private:
  void run_in_order(const Schedule& schedule, const Frame& frame, Destination destination);
  void run_side_by_side(const Schedule& schedule, const Frame& frame, Destination destination);
  // The desk has the step's ports filled in.
  void perform(const Plan& plan, const Step& step, const Desk& desk);
  void perform_beside_device(const Plan& plan, const Step& step, const Desk& desk, Call& call, const Call::Site& site);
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
  const std::unique_ptr<DeviceRun> device_;
};

}  // namespace whimbrel
