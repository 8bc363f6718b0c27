#pragma once

#include "base/threads/compute.h"
#include "providers/vulkan/device/recording.h"

namespace whimbrel::vulkan {

// The work of one submission. One thread at a time.
class Batch {
 public:
  Batch(const Gpu& gpu, RecordingCache& cache);

  // It goes to the cache afterwards.
  void add(std::unique_ptr<Recording> recording, int64_t arithmetic);
  // Copies out of a staging block, which happen only once. They come before the rest.
  void add_uploads(std::unique_ptr<Recording> recording, std::shared_ptr<Block> staging);
  bool is_empty() const { return recordings_.empty() && uploads_.empty(); }
  int64_t work() const { return work_; }

  void submit(Counters& counters);
  // Waits for the device, if it has been submitted. Throws Cancelled if the run is to stop meanwhile.
  void complete(const Compute& compute, Counters& counters);
  // Drops all that it holds. What has been submitted cannot be called back, so it waits for that.
  void clear() noexcept;

 private:
  const Gpu& gpu_;
  RecordingCache& cache_;
  Owned<VkFence> fence_;
  std::vector<std::unique_ptr<Recording>> recordings_;
  std::vector<std::pair<std::unique_ptr<Recording>, std::shared_ptr<Block>>> uploads_;
  int64_t work_ = 0;
  bool in_flight_ = false;
};

// Throws Cancelled if the run is to stop first, and passes on a failure to make it.
void await(const Pipeline& pipeline, const Compute& compute, Counters& counters);

}  // namespace whimbrel::vulkan
