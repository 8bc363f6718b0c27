#pragma once

#include "base/function_ref.h"
#include "base/platform/per_process.h"

namespace whimbrel {

// The most threads that one call can use.
constexpr int kMaxThreads = 1024;

// Workers that start when first needed, spin briefly between tasks, and then sleep. Any threads may call it at once,
// also from inside a task, and also in the child of a fork.
class ThreadPool {
 public:
  ThreadPool();
  ~ThreadPool();

  // The one that the process shares. It is never destroyed.
  static ThreadPool& shared();

  // Calls task(0) on this thread, and task(1) to task(threads - 1) on whichever workers are idle. A call that no worker
  // has started by the time task(0) returns is dropped, so tasks must share out their work and not own it. Returns when
  // all that started have ended. `task` must not throw.
  void run(int threads, FunctionRef<void(int)> task);

 private:
  class Crew;
  platform::PerProcess<Crew> crew_;
};

}  // namespace whimbrel
