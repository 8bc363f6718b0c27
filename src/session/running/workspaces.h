#pragma once

#include <list>
#include <memory>

#include "base/memory/arena.h"

namespace whimbrel {

// A session's arenas: one for each run under way, kept warm for the next. Those of a burst go again: it keeps no more
// idle ones than there are cores, and none that many runs have passed over. Any threads may call it at once.
class Workspaces {
  struct Workspace {
    std::shared_ptr<Arena> arena;
    // When it last became idle: the number of runs so far, and its capacity.
    uint64_t idle_since = 0;
    size_t bytes = 0;
  };
  // Moving one between lists cannot fail.
  using List = std::list<Workspace>;

 public:
  // Without `keep`, each run's memory goes back when it ends.
  Workspaces(std::shared_ptr<Allocator> allocator, int64_t limit, bool keep);

  // The address space that idle arenas hold. Only the part that runs have touched is resident.
  size_t idle_bytes() const;

  class Lease {
   public:
    explicit Lease(Workspaces& owner) : owner_(owner), held_(owner.take()) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { owner_.give_back(held_); }

    const std::shared_ptr<Arena>& arena() const { return held_.front().arena; }

   private:
    Workspaces& owner_;
    List held_;
  };

 private:
  List take();
  // Returns the workspace to the idle list, and leaves in `held` any that the caller should free outside the lock.
  void give_back(List& held) noexcept;

  const std::shared_ptr<Allocator> allocator_;
  const int64_t limit_;
  const size_t most_idle_;
  uint64_t runs_ = 0;
  List idle_;  // The most recent is last.
};

}  // namespace whimbrel
