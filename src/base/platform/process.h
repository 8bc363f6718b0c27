#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <thread>

namespace whimbrel::platform {

// The physical cores that the process's first thread or this one may run on, or fewer under a control group's CPU
// quota. At least 1.
int usable_cores();

#if defined(__linux__)
// The same, counting each hardware thread of a core.
int usable_cpus();
// Lets this thread run on those cores, although the thread that started it may be pinned to one.
void run_on_process_cpus();
// From now on, waking this thread does not take the CPU from a running one.
void avoid_preempting();
#else
inline int usable_cpus() { return static_cast<int>(std::thread::hardware_concurrency()); }
// Elsewhere a new thread inherits no pinning, and there is no such policy.
inline void run_on_process_cpus() {}
inline void avoid_preempting() {}
#endif

std::optional<size_t> data_cache_bytes(int level);

// How many forks lie between this process and the one that loaded the library.
int fork_count();

// A monotonic clock that is only good to a few milliseconds, and much cheaper to read than the precise one.
int64_t coarse_milliseconds();

// Sleeps if the 32-bit atomic at `word` holds `value`, until wake_all. It may return early.
void sleep_while_equal(const void* word, int value);
void wake_all(const void* word);

inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace whimbrel::platform
