#if !defined(_WIN32)
#include <pthread.h>

#include "base/platform/process.h"

namespace whimbrel::platform {

int fork_count() {
  static int forks = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

}  // namespace whimbrel::platform
#endif
