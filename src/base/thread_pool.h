#pragma once

#include "base/function_ref.h"

namespace whimbrel {

// Calls task(0) on this thread, and task(1) to task(threads - 1) on whichever workers of the process's one pool are
// idle. A call that no worker has started by the time task(0) returns is dropped, so tasks must share out their work
// and not own it. Returns when all that started have ended. `task` must not throw.
//
// Any threads may call it at once, also from inside a task, and also in the child of a fork.
void run_on_pool(int threads, FunctionRef<void(int)> task);

// The most threads that one call can use.
constexpr int kMaxThreads = 1024;

}  // namespace whimbrel
