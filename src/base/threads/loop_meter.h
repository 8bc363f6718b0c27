#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <thread>

namespace whimbrel {

// Adds up a run's parallel loops: those with more than one task, for more than one thread. Any threads may call it.
class LoopMeter {
 public:
  struct Totals {
    int64_t loops = 0;
    int64_t tasks = 0;
    int64_t nanoseconds = 0;
  };

  void add_loop(int64_t tasks, int64_t nanoseconds) {
    const std::lock_guard lock(mutex_);
    totals_ = {totals_.loops + 1, totals_.tasks + tasks, totals_.nanoseconds + nanoseconds};
  }

  void add_this_thread() {
    const std::lock_guard lock(mutex_);
    threads_.insert(std::this_thread::get_id());
  }

  Totals totals() const {
    const std::lock_guard lock(mutex_);
    return totals_;
  }

  // Those that have run a task.
  std::set<std::thread::id> threads() const {
    const std::lock_guard lock(mutex_);
    return threads_;
  }

 private:
  mutable std::mutex mutex_;
  Totals totals_;
  std::set<std::thread::id> threads_;
};

}  // namespace whimbrel
