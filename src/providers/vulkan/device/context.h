#pragma once

#include <condition_variable>
#include <set>

#include "exec/provider.h"
#include "providers/options.h"
#include "providers/vulkan/device/batch.h"

namespace whimbrel::vulkan {

// Sessions on one device with equal settings share a context.
struct ContextSettings {
  // Takes its options, and refuses any that are left.
  ContextSettings(ProviderOptions options, int device, const Limits& limits);

  std::string library;
  int device_id;
  int64_t pipeline_cache_size;
  int64_t compile_workers;
  std::string pipeline_cache_path;
  // -1 for a share of the device's memory, but no more than goes with max_live_bytes.
  int64_t weight_cache_bytes;
  int64_t buffer_bytes;
  int64_t max_live_bytes;

  auto operator<=>(const ContextSettings&) const = default;  // NOLINT(modernize-use-nullptr): as for Program.
};

// All that a context has on its device.
class Resources {
 public:
  Resources(std::unique_ptr<Gpu> device, const ContextSettings& settings);

  std::unique_ptr<Batch> take_batch();
  // Returns a batch for reuse. The caller must have cleared it.
  void give_back(std::unique_ptr<Batch> batch);
  // Owns a range of `kept_heap` until it is released.
  void keep(std::shared_ptr<const Range> range);
  // The device must be done with it.
  void release(const std::weak_ptr<const Range>& range);

  const std::unique_ptr<const Gpu> gpu;
  // The alignment of every range of device memory.
  const uint64_t alignment;
  Pipelines pipelines;
  BlockPool buffers;
  WeightCache weights;
  RecordingCache recordings;
  // For tensors that last from run to run.
  Heap kept_heap;

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Batch>> idle_batches_;
  std::set<std::shared_ptr<const Range>> kept_;
};

// What outlives runs and sessions. Any threads may call it at once.
class Context {
 public:
  // The one that such sessions already share, unless its device is lost.
  static std::shared_ptr<Context> shared(const ContextSettings& settings);
  // On a device of its own if there is none to borrow.
  static std::shared_ptr<Context> make(const ContextSettings& settings, const BorrowedVulkanDevice* borrowed);
  static const std::shared_ptr<Context>& of(const VulkanContext& handle) { return handle.context_; }

  // Keeps retire() waiting while it lives. Throws Closed after that, and DeviceError if the device is lost.
  std::shared_ptr<Resources> lease();
  void retire();
  void sweep();
  // As that of Resources, if those are still there.
  void release(const std::weak_ptr<const Range>& range);

  bool is_borrowed() const { return is_borrowed_; }
  void describe(DeviceReport& report) const;

 private:
  Context(const ContextSettings& settings, const BorrowedVulkanDevice* borrowed);
  bool is_lost() const;
  bool is_inherited() const;

  const bool is_borrowed_;
  const int forks_;
  mutable std::mutex mutex_;
  std::condition_variable idle_;
  // Null once it is retired, or its device is lost.
  std::unique_ptr<Resources> resources_;
  int leases_ = 0;
  bool retired_ = false;
};

// Whether there is a device that is not emulated in software.
bool has_hardware_device();

}  // namespace whimbrel::vulkan
