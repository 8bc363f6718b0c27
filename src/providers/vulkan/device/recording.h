#pragma once

#include <array>
#include <list>
#include <vector>

#include "providers/vulkan/device/memory.h"
#include "providers/vulkan/device/pipelines.h"

namespace whimbrel::vulkan {

struct Command {
  enum class Kind { Dispatch, Copy, Fill } kind;
  // The one that is written comes first.
  std::array<Range, kMostBindings> buffers{};
  // A fill has its word first.
  std::array<uint32_t, kPushWords> push{};
  uint32_t groups = 0;
  std::string_view shader = {};
  Pipeline pipeline = {};

  // The pipelines must have been made.
  bool operator==(const Command& other) const {
    return kind == other.kind && groups == other.groups && push == other.push && buffers == other.buffers &&
           (kind != Kind::Dispatch || pipeline.get() == other.pipeline.get());
  }
};

// A command buffer, which may be submitted again once it has finished. Each command sees all that those before it
// wrote, also in earlier recordings.
class Recording {
 public:
  static constexpr size_t kMostCommands = 512;

  Recording(const Gpu& gpu, const Pipelines& pipelines, std::vector<Command> commands);

  const std::vector<Command>& commands() const { return commands_; }
  VkCommandBuffer buffer() const { return buffer_; }
  // After it has run.
  void read_timestamps(Counters& counters) const;

 private:
  void record();
  void record_dispatch(const Command& command);
  void add_barrier(VkPipelineStageFlags next_stages, VkAccessFlags next_access);

  const Gpu& gpu_;
  const Pipelines& pipelines_;
  const std::vector<Command> commands_;
  Owned<VkDescriptorPool> descriptors_;
  Owned<VkQueryPool> timestamps_;
  Owned<VkCommandPool> command_pool_;
  VkCommandBuffer buffer_ = VK_NULL_HANDLE;
};

// The recordings that no run is using. They are found by their commands, and not by the shapes that led to those, so a
// replay is right for any graph. Any threads may call it at once.
class RecordingCache {
 public:
  // Null if there is none with these commands.
  std::unique_ptr<Recording> take(const std::vector<Command>& commands);
  void give_back(std::unique_ptr<Recording> recording);

 private:
  static constexpr size_t kCapacity = 128;

  std::mutex mutex_;
  // The most recent first.
  std::list<std::unique_ptr<Recording>> idle_;
};

}  // namespace whimbrel::vulkan
