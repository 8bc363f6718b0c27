#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/arena.h"

namespace whimbrel {

// A session's arenas: one for each run under way, kept warm for the next. Any threads may call it at once.
class Workspaces {
 public:
  Workspaces(std::shared_ptr<Allocator> allocator, int64_t limit) : allocator_(std::move(allocator)), limit_(limit) {}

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
      idle_.reserve(++made_);  // So that giving one back cannot fail.
      return std::make_shared<Arena>(allocator_, limit_);
    }
    std::shared_ptr<Arena> arena = std::move(idle_.back());
    idle_.pop_back();
    return arena;
  }

  void give_back(std::shared_ptr<Arena> arena) noexcept {
    arena->end_run();
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(arena));
  }

  const std::shared_ptr<Allocator> allocator_;
  const int64_t limit_;
  std::mutex mutex_;
  size_t made_ = 0;
  std::vector<std::shared_ptr<Arena>> idle_;
};

}  // namespace whimbrel
