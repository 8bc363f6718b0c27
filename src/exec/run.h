#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_map>

#include "base/threads/loop_meter.h"
#include "exec/frame.h"
#include "exec/schedule.h"
#include "whimbrel/options.h"

namespace whimbrel {

// One run of a model: the state that its graph and subgraphs share.
class Run final : public RunContext {
 public:
  Run(Compute run_compute, const Limits& run_limits, const std::shared_ptr<Allocator>& result_allocator,
      const RunOptions& options, DeviceSession* device = nullptr);

  // Runs a main graph. `inputs` go by the plan's, and are moved from. `buffers` is empty, or has a tensor for each
  // result. A result without a buffer, or with one of type Undefined, owns its memory. Any other may have been made in
  // its buffer, or may share any memory. With a device, `keep` first gets the results, and may leave some there.
  std::vector<Value> execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Tensor> buffers,
                             FunctionRef<void(std::span<Value>)> keep);

  // Runs any graph. `destination(i)` says, as an output's Port does, where result i is bound for.
  using Destination = FunctionRef<Port(int)>;
  void execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Port> captures,
               std::span<Value> results, Destination destination);

  uint64_t next_seed(uint64_t stream) override;

  // Null on the CPU provider.
  DeviceRun* device() const { return device_.get(); }

 private:
  void run_in_order(const Schedule& schedule, const Frame& frame, Destination destination);
  void run_inter_op(const Schedule& schedule, const Frame& frame, Destination destination);
  // `slots` has the step's ports filled in.
  void run_step(const Plan& plan, const Step& step, const StepSlots& slots);
  void run_step_with_device(const Plan& plan, const Step& step, const StepSlots& slots, Call& call,
                            const Call::Site& site);
  void run_step_observed(const Plan& plan, const Step& step, Call& call, const Call::Site& site);
  Value detach(Value value) const;

  const RunOptions& options_;
  const bool observed_;
  const int64_t start_ns_;
  // An operator may run its subgraph on several threads at once.
  std::atomic<int64_t> steps_{0};
  std::mutex mutex_;
  std::optional<uint64_t> seed_;
  std::unordered_map<uint64_t, uint64_t> draws_;
  // Only if the options ask about nodes or loops.
  std::optional<LoopMeter> meter_;
  const std::unique_ptr<DeviceRun> device_;
};

}  // namespace whimbrel
