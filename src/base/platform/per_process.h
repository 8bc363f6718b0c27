#pragma once

#include <atomic>

#include "base/platform/process.h"

namespace whimbrel::platform {

// A T that is made on first use, and made anew in the child of a fork. The child has none of the parent's threads, and
// may have their locks held, so it abandons the parent's T untouched. Any threads may call it at once.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (const Held* held = held_.load(); held != nullptr && held->forks == fork_count()) delete held;
  }

  T& get() {
    Held* held = held_.load(std::memory_order_acquire);
    if (held != nullptr && held->forks == fork_count()) return held->value;
    auto* fresh = new Held{fork_count()};
    if (held_.compare_exchange_strong(held, fresh)) return fresh->value;
    delete fresh;
    return held->value;
  }

 private:
  struct Held {
    int forks;
    T value = {};
  };
  std::atomic<Held*> held_{nullptr};
};

}  // namespace whimbrel::platform
