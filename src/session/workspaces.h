#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/arena.h"

namespace whimbrel {

// A session's arenas: one for each run under way, kept warm for the next. Any threads may call it at once.
class Workspaces {
 public:
  // Without `keep`, each run's memory goes back when it ends.
  Workspaces(std::shared_ptr<Allocator> allocator, int64_t limit, bool keep)
      : allocator_(std::move(allocator)), limit_(limit), keep_(keep) {}

  // The address space that idle arenas hold. Only the part that runs have touched is resident.
  size_t idle_bytes() const {
    const std::lock_guard lock(mutex_);
    size_t total = 0;
    for (const auto& arena : idle_) total += arena->capacity();
    return total;
  }

  class Lease {
   public:
    explicit Lease(Workspaces& owner) : owner_(owner), arena_(owner.take()) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { owner_.give_back(std::move(arena_)); }

    const std::shared_ptr<Arena>& arena() const { return arena_; }

   private:
    Workspaces& owner_;
    std::shared_ptr<Arena> arena_;
  };

 private:
  std::shared_ptr<Arena> take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      if (keep_) idle_.reserve(++made_);  // So that giving one back cannot fail.
      return std::make_shared<Arena>(allocator_, limit_);
    }
    std::shared_ptr<Arena> arena = std::move(idle_.back());
    idle_.pop_back();
    return arena;
  }

  void give_back(std::shared_ptr<Arena> arena) noexcept {
    if (!keep_) return;
    arena->end_run();
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(arena));
  }

  const std::shared_ptr<Allocator> allocator_;
  const int64_t limit_;
  const bool keep_;
  mutable std::mutex mutex_;
  size_t made_ = 0;
  std::vector<std::shared_ptr<Arena>> idle_;
};

}  // namespace whimbrel
