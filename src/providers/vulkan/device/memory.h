// Device memory. A driver may allow as few as 4,096 allocations, so tensors are ranges of larger blocks.
#pragma once

#include <list>
#include <map>
#include <memory>

#include "providers/vulkan/device/counters.h"
#include "providers/vulkan/device/gpu.h"
#include "providers/vulkan/device/weight.h"

namespace whimbrel::vulkan {

// The last two are mapped. Weights have staging blocks of their own, so that a first run uses the same others as the
// next.
enum class BlockUse { Tensors, Staging, StagingWeights };

// One allocation, with one buffer over all of it.
struct Block {
  Block(const Gpu& gpu, uint64_t size, BlockUse purpose);

  const uint64_t number;
  const BlockUse use;
  const uint64_t bytes;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  std::byte* mapped = nullptr;
};

// Blocks under a budget, which counts the idle ones too. Any threads may call it at once.
class BlockPool {
 public:
  BlockPool(const Gpu& gpu, uint64_t budget);

  // Null where the budget has no room. Once the device is done with it, the block may be dropped, and comes back.
  // Equal requests get the same blocks in each run, so that its commands can be replayed.
  std::shared_ptr<Block> take(uint64_t bytes, BlockUse use, Counters& counters);
  void free_idle();

  uint64_t budget() const { return budget_; }
  uint64_t held_bytes() const { return held_; }

 private:
  void free_oldest();

  const Gpu& gpu_;
  const uint64_t budget_;
  const uint64_t usual_bytes_;
  std::mutex mutex_;
  std::list<std::unique_ptr<Block>> idle_;
  std::atomic<uint64_t> held_{0};
};

struct Range {
  Range part(uint64_t start, uint64_t length) const { return {buffer, block, offset + start, length}; }
  bool operator==(const Range&) const = default;

  VkBuffer buffer;
  // Its Block::number.
  uint64_t block;
  uint64_t offset;
  uint64_t bytes;
};

// Ranges out of a pool's blocks. It must outlive them. Any threads may call it at once.
class Heap {
 public:
  Heap(BlockPool& pool, uint64_t alignment) : pool_(pool), alignment_(alignment) {}

  // Null where the pool has no room.
  std::shared_ptr<const Range> allocate(uint64_t bytes, Counters& counters);
  // Gives back the blocks that hold no range. The device must be done with them.
  void shrink();

 private:
  struct Area {
    std::shared_ptr<Block> block;
    // Lengths by offset.
    std::map<uint64_t, uint64_t> gaps;
  };

  std::shared_ptr<const Range> carve(Area& area, uint64_t gap_offset, uint64_t bytes);
  void release(Area& area, uint64_t offset, uint64_t bytes);

  BlockPool& pool_;
  const uint64_t alignment_;
  std::mutex mutex_;
  std::list<Area> areas_;
};

// The weights that are on a device. Any threads may call it at once.
class WeightCache {
 public:
  WeightCache(const Gpu& gpu, uint64_t budget, uint64_t alignment) : pool_(gpu, budget), heap_(pool_, alignment) {}

  // Marks the start of a run.
  uint64_t now() { return ++clock_; }
  // Null if it is not there.
  std::shared_ptr<const Range> find(const std::shared_ptr<const Weight>& weight);
  // Makes room by dropping the least recently used, but none that was used `since`: a model that is larger than the
  // budget keeps part of itself, and does not push each weight out just before its next use. Null if there is no room.
  std::shared_ptr<const Range> reserve(uint64_t bytes, uint64_t since, Counters& counters);
  // Once its upload has finished.
  void publish(const std::shared_ptr<const Weight>& weight, std::shared_ptr<const Range> range);
  // Frees the weights of models that have gone.
  void sweep();

  const BlockPool& pool() const { return pool_; }

 private:
  struct Entry {
    std::shared_ptr<const Range> range;
    uint64_t used;
  };

  BlockPool pool_;
  Heap heap_;
  std::mutex mutex_;
  std::atomic<uint64_t> clock_{0};
  std::map<std::weak_ptr<const Weight>, Entry, std::owner_less<>> entries_;
};

}  // namespace whimbrel::vulkan
