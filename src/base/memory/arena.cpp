#include "base/memory/arena.h"

#include <algorithm>
#include <functional>

#include "base/element_type.h"
#include "base/fail.h"
#include "base/memory/poison.h"
#include "base/platform/memory.h"

namespace whimbrel {
namespace {

constexpr size_t kSmallestChunk = size_t{64} << 10;
// A tensor's block starts with the control block of its std::shared_ptr.
constexpr size_t kHeader = kAlignment;
// An oversized arena starts afresh after one small run. Each time that proves too soon, it waits twice as many runs, up
// to this, so a steady mix of long and short requests stays warm.
constexpr int kMostShrinkDelay = 64;
// All threads share the budget, so a run turns to it only after this many more bytes.
constexpr size_t kBudgetStep = size_t{1} << 20;
constexpr size_t kOversizedFrom = size_t{16} << 20;

// The sanitizer needs a gap to see a step from one block into the next.
size_t block_size(size_t bytes) { return align_up(std::max<size_t>(bytes, 1)) + (kPoisons ? kAlignment : 0); }

// Tells an arena's tensors from others. The block goes back when its control block does.
struct InArena {
  void operator()(const void* /*data*/) const noexcept {}
};

}  // namespace

template <class T>
class Arena::OwnerAllocator {
 public:
  using value_type = T;

  OwnerAllocator(std::shared_ptr<Arena> owner, Range range) : arena(std::move(owner)), block(range) {}
  template <class U>
  OwnerAllocator(const OwnerAllocator<U>& other) : arena(other.arena), block(other.block) {}  // NOLINT: implicit

  T* allocate(size_t /*count*/) {
    static_assert(sizeof(T) <= kHeader);
    return reinterpret_cast<T*>(block.data);
  }
  void deallocate(T* /*data*/, size_t /*count*/) noexcept { arena->deallocate(block.data, block.size); }

  std::shared_ptr<Arena> arena;
  Range block;
};

Arena::Arena(std::shared_ptr<Allocator> allocator, int64_t limit, MemoryBudget& budget)
    : allocator_(std::move(allocator)), limit_(std::min<size_t>(limit, platform::available_memory())), share_(budget) {}

Arena::~Arena() { release_idle_chunks(); }

void Arena::check_limit(size_t bytes) {
  if (bytes > limit_ || used_ + charged_ > limit_ - bytes) {
    fail(ErrorCode::LimitExceeded, "{} bytes on top of {} in use would pass the limit of {} (max_live_bytes)", bytes,
         used_ + charged_, limit_);
  }
  const size_t needed = (used_ + charged_ + bytes) / kBudgetStep * kBudgetStep;
  if (needed > share_.bytes()) share_.grow_to(needed);
}

void Arena::charge(size_t bytes) {
  const std::lock_guard lock(mutex_);
  check_limit(bytes);
  charged_ += bytes;
}

void* Arena::allocate(size_t bytes) {
  const std::lock_guard lock(mutex_);
  check_limit(bytes);
  const size_t size = block_size(bytes);
  // Freeing a block may add a range, and must not fail.
  const size_t most_ranges = blocks_ + chunks_.size() + 2;
  if (free_.capacity() < most_ranges) free_.reserve(2 * most_ranges);

  const auto first_fit = [&] {
    return std::find_if(free_.begin(), free_.end(), [&](const Range& range) { return range.size >= size; });
  };
  auto range = first_fit();
  if (range == free_.end()) {
    add_chunk(size);
    range = first_fit();
  }
  std::byte* data = range->data;
  range->data += size;
  range->size -= size;
  if (range->size == 0) free_.erase(range);
  ++blocks_;
  used_ += size;
  peak_ = std::max(peak_, used_);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

void Arena::deallocate(void* data, size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  Range freed{static_cast<std::byte*>(data), block_size(bytes)};
  ASAN_POISON_MEMORY_REGION(freed.data, freed.size);
  --blocks_;
  used_ -= freed.size;
  auto next = std::partition_point(free_.begin(), free_.end(),
                                   [&](const Range& range) { return std::less<>()(range.data, freed.data); });
  if (next != free_.end() && freed.data + freed.size == next->data) {
    freed.size += next->size;
    next = free_.erase(next);
  }
  if (next != free_.begin() && next[-1].data + next[-1].size == freed.data) {
    next[-1].size += freed.size;
  } else {
    free_.insert(next, freed);
  }
}

void Arena::add_chunk(size_t bytes) {
  // Pages that are never touched cost nothing, so a chunk leaves room for the tensors that follow.
  const size_t generous = std::max({kSmallestChunk, next_chunk_, 2 * (used_ + bytes)});
  release_idle_chunks();
  // They do cost address space, which may be capped, so all chunks together keep close to the limit.
  size_t room = limit_;
  for (const Range& held : chunks_) room -= std::min(room, held.size);
  room = std::max(room, std::min(kSmallestChunk, limit_));
  const size_t size = std::max(bytes, std::min(generous, room) / kAlignment * kAlignment);
  chunks_.reserve(chunks_.size() + 1);
  // The spare line at the end keeps the ranges of neighbouring chunks from merging.
  const Range chunk{static_cast<std::byte*>(allocate_from(*allocator_, size + kAlignment)), size};
  ASAN_POISON_MEMORY_REGION(chunk.data, chunk.size);
  chunks_.push_back(chunk);
  free_.insert(std::partition_point(free_.begin(), free_.end(),
                                    [&](const Range& range) { return std::less<>()(range.data, chunk.data); }),
               chunk);
  next_chunk_ = 0;
}

void Arena::release_idle_chunks() noexcept {
  std::erase_if(chunks_, [&](const Range& chunk) {
    const auto whole = [&](const Range& range) { return range.data == chunk.data && range.size == chunk.size; };
    if (std::erase_if(free_, whole) == 0) return false;
    ASAN_UNPOISON_MEMORY_REGION(chunk.data, chunk.size);
    allocator_->deallocate(chunk.data, chunk.size + kAlignment, kAlignment);
    return true;
  });
}

void Arena::end_run() noexcept {
  const size_t total = capacity();
  const std::lock_guard lock(mutex_);
  const bool oversized = total > kOversizedFrom && total / 16 > peak_;
  small_runs_ = oversized ? small_runs_ + 1 : 0;
  if (total > kOversizedFrom && runs_since_shrinking_ < kMostShrinkDelay && !oversized) {
    shrink_delay_ = std::min(2 * shrink_delay_, kMostShrinkDelay);
    runs_since_shrinking_ = kMostShrinkDelay;
  }
  runs_since_shrinking_ = std::min(runs_since_shrinking_ + 1, kMostShrinkDelay);
  if (small_runs_ >= shrink_delay_) {
    release_idle_chunks();
    next_chunk_ = 0;
    runs_since_shrinking_ = 0;
  } else if (chunks_.size() > 1) {
    release_idle_chunks();
    next_chunk_ = total;
  }
  charged_ = 0;
  share_.resize(0);
  peak_ = used_;
}

size_t Arena::capacity() const {
  const std::lock_guard lock(mutex_);
  size_t total = 0;
  for (const Range& chunk : chunks_) total += chunk.size;
  return total;
}

Tensor Arena::tensor(ElementType type, Shape shape) {
  const size_t size = kHeader + storage_bytes(type, element_count(shape));
  auto* block = static_cast<std::byte*>(allocate(size));
  std::shared_ptr<const void> owner(block + kHeader, InArena{},
                                    OwnerAllocator<char>(shared_from_this(), {block, size}));
  return Tensor::view(type, std::move(shape), block + kHeader, std::move(owner));
}

bool Arena::holds(const Tensor& tensor) { return std::get_deleter<InArena>(tensor.owner()) != nullptr; }

}  // namespace whimbrel
