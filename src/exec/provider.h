// What the executor and the session need of a provider other than the CPU.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

inline constexpr std::string_view kCpuProvider = "CPUExecutionProvider";
inline constexpr std::string_view kVulkanProvider = "VulkanExecutionProvider";
inline constexpr std::string_view kCudaProvider = "CUDAExecutionProvider";

// Where a step runs.
struct Placement {
  std::string_view provider = kCpuProvider;
  // The inputs and captures whose elements it reads in host memory. The others may be device tensors, which have a
  // type and a shape, but no elements that the host can reach.
  std::vector<int> host_inputs = {};
};

// Splits a graph between a device and the CPU, at load. It sees the nodes in running order.
class Placer {
 public:
  virtual ~Placer() = default;

  // Prepares `op`, or puts a device's operator in its place. With `host_only` the node must stay on the CPU.
  virtual Placement place(const Node& node, const OperatorEntry& entry, std::unique_ptr<Operator>& op,
                          Preparation& load, bool host_only) = 0;

  // After the last node. It may refuse the model.
  virtual void finish() = 0;
};

// One run's work on a device, for the run's own thread. Destroying it discards whatever is still pending.
class DeviceRun {
 public:
  virtual ~DeviceRun() = default;

  // Turns the device tensors among the values into host tensors, with one wait for all of them.
  virtual void fetch(std::span<Value> values) = 0;

  // Puts results in device memory that outlives the run: each in its target, or in new memory if that has the type
  // Undefined. A result may share memory with any target. Those whose target is not on a device stay as they are.
  virtual void keep(std::span<Value> results, std::span<const Tensor> targets) = 0;

  // Fetches the run's results, but for those that are kept, and waits for the rest of its work.
  virtual void finish(std::span<Value> results) = 0;
};

// Facts for the diagnostics, each under a path such as "/last_run/uploads".
using DeviceReport = std::vector<std::pair<std::string, std::variant<bool, int64_t, double, std::string>>>;

// A session's hold on a device. Any threads may call it at once.
class DeviceSession {
 public:
  virtual ~DeviceSession() = default;

  // A run that `may_be_cancelled` has a stop token or a deadline.
  virtual std::unique_ptr<DeviceRun> begin_run(RunContext& run, bool may_be_cancelled) = 0;
  // A copy on the device, which lasts from run to run.
  virtual Tensor keep(const Tensor& host, const Limits& limits) = 0;
  virtual DeviceReport report() const = 0;
};

}  // namespace whimbrel
