#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/memory/buffer.h"
#include "base/memory/memory_budget.h"
#include "whimbrel/tensor.h"

namespace whimbrel {

// The memory of one run at a time. It hands out the lowest free range of a few large chunks, so a run touches little
// more than its live tensors, a new shape needs no new plan, and a warm run takes nothing from the system.
// Any thread may call it. It is held by std::shared_ptr, and its tensors keep it alive.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  // `limit` bounds the bytes in use at once. The most that a run has used counts against the budget until it ends.
  explicit Arena(std::shared_ptr<Allocator> allocator = page_allocator(), int64_t limit = INT64_MAX,
                 MemoryBudget& budget = MemoryBudget::of_process());
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  void* allocate(size_t bytes);
  void deallocate(void* data, size_t bytes) noexcept;

  // An uninitialised tensor of any type but String.
  Tensor tensor(ElementType type, Shape shape);
  static bool holds(const Tensor& tensor);

  // Counts memory from elsewhere, such as a run's outputs, against the limit until end_run.
  void charge(size_t bytes);

  // Joins the chunks into one for the next run, and lets go of what recent runs have not needed.
  void end_run() noexcept;

  size_t capacity() const;

 private:
  struct Range {
    std::byte* data;
    size_t size;
  };
  template <class T>
  class OwnerAllocator;

  void check_limit(size_t bytes);
  void add_chunk(size_t bytes);
  void release_idle_chunks() noexcept;

  const std::shared_ptr<Allocator> allocator_;
  const size_t limit_;
  mutable std::mutex mutex_;
  MemoryBudget::Share share_;
  std::vector<Range> chunks_;
  std::vector<Range> free_;  // In order of address.
  size_t blocks_ = 0;
  size_t used_ = 0;
  size_t charged_ = 0;
  size_t peak_ = 0;
  size_t next_chunk_ = 0;
  int small_runs_ = 0;
  int shrink_delay_ = 1;
  int runs_since_shrinking_ = INT16_MAX;
};

}  // namespace whimbrel
