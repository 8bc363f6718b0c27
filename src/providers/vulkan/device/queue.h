#pragma once

#include "providers/vulkan/device/context.h"

namespace whimbrel::vulkan {

// One run's commands on their way to the device. They are only listed at first, so that their pipelines are made side
// by side while the run goes on. A full list is recorded and submitted, and the host fills the next meanwhile. A list
// that has been recorded before is replayed, and waits for those after it, so that such a run is one submission.
class CommandQueue {
 public:
  CommandQueue(Resources& resources, const Compute& compute, Counters& counters, bool may_be_cancelled);
  CommandQueue(const CommandQueue&) = delete;
  CommandQueue& operator=(const CommandQueue&) = delete;
  // Drops what has not been submitted, and waits for the rest.
  ~CommandQueue();

  // The arithmetic of one recording.
  int64_t most_work() const { return most_work_; }
  void add(const Command& command, int64_t work = 0);

  // These take their staging blocks from `take`, which may drain the queue to make room.
  using TakeBlock = FunctionRef<std::shared_ptr<Block>(BlockUse)>;
  void send(std::span<const std::byte> source, const Range& target, TakeBlock take);
  // For a target that no earlier command uses. It stays out of the run's recordings, since later runs do not send it.
  void send_weight(std::span<const std::byte> source, const Range& target, TakeBlock take);
  // The bytes are there after the next drain().
  void receive(const Range& source, std::span<std::byte> target, TakeBlock take);

  // Waits for all that has been added.
  void drain();

 private:
  // A part of a staging block, for the device and for the host.
  struct Staged {
    Range range;
    std::span<std::byte> bytes;
  };

  static Staged carve(const Block& block, uint64_t& used, uint64_t bytes);
  Staged stage(uint64_t bytes, TakeBlock take);
  Batch& open_batch();
  void close_uploads();
  void close_commands();
  void submit();
  void complete(const std::unique_ptr<Batch>& batch);

  Resources& resources_;
  const Compute& compute_;
  Counters& counters_;
  const int64_t most_work_;
  const int64_t most_replayed_work_;

  std::vector<Command> commands_;
  int64_t work_ = 0;
  // Each is held until the next drain, and the last has room.
  std::vector<std::shared_ptr<Block>> staging_;
  uint64_t staged_bytes_ = 0;
  std::vector<std::pair<std::span<const std::byte>, std::byte*>> reads_;

  std::vector<Command> uploads_;
  std::shared_ptr<Block> upload_staging_;
  uint64_t uploaded_bytes_ = 0;

  std::unique_ptr<Batch> open_;
  std::unique_ptr<Batch> submitted_;
};

}  // namespace whimbrel::vulkan
