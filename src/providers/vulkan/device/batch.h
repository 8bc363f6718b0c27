#pragma once

#include <array>
#include <vector>

#include "base/threads/compute.h"
#include "providers/vulkan/device/memory.h"
#include "providers/vulkan/device/pipelines.h"

namespace whimbrel::vulkan {

// The work of one submission. It is only listed at first, so that its pipelines are made side by side while the run
// goes on. Each command sees all that those before it wrote, also in earlier batches. One thread at a time.
class Batch {
 public:
  static constexpr size_t kMostCommands = 512;

  struct Command {
    enum class Kind { Dispatch, Copy, Fill } kind;
    // The one that is written comes first.
    std::array<VkDescriptorBufferInfo, kMostBindings> buffers{};
    // A fill has its word first.
    std::array<uint32_t, kPushWords> push{};
    uint32_t groups = 0;
    std::string_view shader = {};
    Pipeline pipeline = {};
  };
  // Bytes that the host wants out of the staging block.
  struct Read {
    uint64_t offset;
    std::span<std::byte> target;
  };

  Batch(const Gpu& gpu, const Pipelines& pipelines);

  // Both of these throw Cancelled if the run is to stop while they wait.
  void submit(const Compute& compute, Counters& counters);
  // Waits for the device, if it has been submitted, and does the reads.
  void complete(const Compute& compute, Counters& counters);
  // Drops all that is listed. What has been submitted cannot be called back, so it waits for that.
  void clear() noexcept;

  std::vector<Command> commands;
  std::vector<Read> reads;
  std::shared_ptr<Block> staging;
  uint64_t staged_bytes = 0;
  int64_t work = 0;

 private:
  void record();
  void record_dispatch(const Command& command);
  void add_barrier(VkPipelineStageFlags next_stages, VkAccessFlags next_access);
  void read_timestamps(Counters& counters);

  const Gpu& gpu_;
  const Pipelines& pipelines_;
  Owned<VkCommandPool> command_pool_;
  Owned<VkDescriptorPool> descriptors_;
  Owned<VkQueryPool> timestamps_;
  Owned<VkFence> fence_;
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
  bool in_flight_ = false;
};

// Throws Cancelled if the run is to stop first, and passes on a failure to make it.
void await(const Pipeline& pipeline, const Compute& compute, Counters& counters);

}  // namespace whimbrel::vulkan
