#pragma once

#include "base/function_ref.h"
#include "base/threads/compute.h"

namespace whimbrel {

// Executes `run` on one of the process's few long-lived threads, and passes on its exception. A thread starts only when
// all are busy, up to the number of cores; after that, runs wait their turn. Called from one of those threads, it runs
// inline.
//
// The caller asks `stop`, if there is one, while it waits. A run that is stopped before its turn executes inline, where
// it ends at once as any stopped run does.
void on_run_thread(FunctionRef<void()> run, const StopSource* stop);

}  // namespace whimbrel
