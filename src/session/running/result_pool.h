#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "whimbrel/allocator.h"

namespace whimbrel {

// The memory of a session's outputs. Large blocks that the caller has freed are kept for the next runs, since the heap
// would return them to the system, and each page would fault again. It keeps no more than recent runs have asked for,
// and nothing that several runs have passed over. Any threads may call it at once, and outputs keep it alive.
class ResultPool final : public Allocator {
 public:
  ~ResultPool() override { close(); }

  void* allocate(size_t bytes, size_t alignment) override;
  void deallocate(void* data, size_t bytes, size_t alignment) noexcept override;

  void end_run() noexcept;
  // Frees what it keeps, and keeps nothing from now on.
  void close() noexcept;

 private:
  // It lies at the start of the block itself, so freeing allocates nothing.
  struct IdleBlock {
    IdleBlock* next;
    size_t capacity;
    uint64_t idle_since;
  };
  static constexpr size_t kRecentRuns = 4;

  // Keeps the most recent blocks that fit in so many bytes. The caller holds the lock, and frees the others after it.
  IdleBlock* unlink_beyond(size_t bytes);
  static void free_all(IdleBlock* blocks) noexcept;

  // The most recent is first.
  IdleBlock* idle_ = nullptr;
  size_t idle_bytes_ = 0;
  uint64_t runs_ = 0;
  // The bytes of large blocks that each of the last runs took.
  std::array<size_t, kRecentRuns> demand_{};
  bool is_closed_ = false;
};

}  // namespace whimbrel
