#include "session/running/result_pool.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "base/memory/buffer.h"
#include "base/memory/poison.h"
#include "base/platform/leaf_lock.h"

namespace whimbrel {
namespace {

// The heap reuses smaller blocks by itself.
constexpr size_t kLeastKeptBytes = size_t{32} << 10;

// Sizes are rounded up by at most an eighth, so that a cache which grows with each step goes on fitting its block.
size_t capacity_for(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

}  // namespace

void* ResultPool::allocate(size_t bytes, size_t alignment) {
  if (bytes < kLeastKeptBytes) return heap_allocator()->allocate(bytes, alignment);
  const size_t capacity = capacity_for(bytes);
  void* data = nullptr;
  IdleBlock* displaced = nullptr;
  {
    const auto lock = platform::lock_leaf(this);
    demand_[runs_ % kRecentRuns] += capacity;
    IdleBlock** link = &idle_;
    while (*link != nullptr && (*link)->capacity != capacity) link = &(*link)->next;
    if (*link != nullptr) {
      data = std::exchange(*link, (*link)->next);
      idle_bytes_ -= capacity;
    }
    // Where nothing fits, old blocks of as many bytes go first, so that the peak is no higher than without a pool.
    if (data == nullptr) displaced = unlink_beyond(idle_bytes_ - std::min(idle_bytes_, capacity));
  }
  free_all(displaced);
  if (data == nullptr) data = heap_allocator()->allocate(capacity, kAlignment);
  if (data == nullptr) return nullptr;
  ASAN_POISON_MEMORY_REGION(data, capacity);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

void ResultPool::deallocate(void* data, size_t bytes, size_t alignment) noexcept {
  if (bytes < kLeastKeptBytes) return heap_allocator()->deallocate(data, bytes, alignment);
  const size_t capacity = capacity_for(bytes);
  ASAN_POISON_MEMORY_REGION(static_cast<char*>(data) + sizeof(IdleBlock), capacity - sizeof(IdleBlock));
  IdleBlock* excess = nullptr;
  {
    const auto lock = platform::lock_leaf(this);
    idle_ = new (data) IdleBlock{idle_, capacity, runs_};
    idle_bytes_ += capacity;
    excess = unlink_beyond(is_closed_ ? 0 : std::ranges::max(demand_));
  }
  free_all(excess);
}

void ResultPool::end_run() noexcept {
  IdleBlock* stale = nullptr;
  {
    const auto lock = platform::lock_leaf(this);
    demand_[++runs_ % kRecentRuns] = 0;
    size_t recent_bytes = 0;
    for (const IdleBlock* block = idle_; block != nullptr && runs_ - block->idle_since < kRecentRuns;
         block = block->next)
      recent_bytes += block->capacity;
    stale = unlink_beyond(recent_bytes);
  }
  free_all(stale);
}

void ResultPool::close() noexcept {
  IdleBlock* all = nullptr;
  {
    const auto lock = platform::lock_leaf(this);
    is_closed_ = true;
    all = unlink_beyond(0);
  }
  free_all(all);
}

ResultPool::IdleBlock* ResultPool::unlink_beyond(size_t bytes) {
  if (idle_bytes_ <= bytes) return nullptr;
  idle_bytes_ = 0;
  IdleBlock** link = &idle_;
  for (; idle_bytes_ + (*link)->capacity <= bytes; link = &(*link)->next) idle_bytes_ += (*link)->capacity;
  return std::exchange(*link, nullptr);
}

void ResultPool::free_all(IdleBlock* blocks) noexcept {
  while (blocks != nullptr) {
    IdleBlock* block = std::exchange(blocks, blocks->next);
    const size_t capacity = block->capacity;
    ASAN_UNPOISON_MEMORY_REGION(block, capacity);
    heap_allocator()->deallocate(block, capacity, kAlignment);
  }
}

}  // namespace whimbrel
