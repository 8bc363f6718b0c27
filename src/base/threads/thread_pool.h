#pragma once

#include "base/function_ref.h"
#include "base/platform/per_process.h"

namespace whimbrel {

// The most threads that one call can use.
constexpr int kMaxThreads = 1024;

// Worker threads that start when first needed, spin briefly between jobs, and then sleep. Any threads may call it at
// once, also from inside a job, and also in the child of a fork.
//
// A caller publishes a job and starts on it at once. Idle workers join it, also late, as when another job has just
// ended. Callers count against the cores, so as more of them arrive, fewer workers take part.
class ThreadPool {
 public:
  // The workers of a pool that is made here run on the CPUs of the thread that first needs them.
  ThreadPool();
  ~ThreadPool();

  // The one that the process shares. Its workers run on any of the process's CPUs. It is never destroyed.
  static ThreadPool& shared();

  // Calls task(0) on this thread, while workers that join call task(1) to task(threads - 1), each number at most once.
  // No worker joins after any of these calls has returned, so each must go on until no work is left to start. Returns
  // when all calls have ended. `task` must not throw.
  void run(int threads, FunctionRef<void(int)> task);

 private:
  class Workers;
  platform::PerProcess<Workers> workers_;
  bool uses_process_cpus_ = false;
};

}  // namespace whimbrel
