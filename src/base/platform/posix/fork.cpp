#if !defined(_WIN32)
#include <pthread.h>

#include "base/platform/process.h"

namespace whimbrel::platform {

namespace {

int forks = 0;
[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

int fork_count() { return forks; }

}  // namespace whimbrel::platform
#endif
