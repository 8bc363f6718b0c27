#if defined(__linux__)
#include "base/platform/process.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>
#include <set>
#include <string>

#include "base/platform/cgroup.h"

namespace whimbrel::platform {
namespace {

// Empty if the system has more CPUs than a mask holds.
cpu_set_t process_cpus() {
  cpu_set_t own{};
  cpu_set_t first{};
  sched_getaffinity(0, sizeof own, &own);
  sched_getaffinity(getpid(), sizeof first, &first);
  CPU_OR(&own, &own, &first);
  return own;
}

int cores_in_affinity_mask() {
  const cpu_set_t mask = process_cpus();
  if (CPU_COUNT(&mask) == 0) return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    // The hardware threads of one core list the same siblings.
    std::string siblings;
    std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list") >> siblings;
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int>(cores.size());
}

int within_quota(double count) {
  return static_cast<int>(std::max(1.0, std::min(count, std::ceil(cgroup_cpu_quota().value_or(count)))));
}

}  // namespace

int usable_cores() { return within_quota(cores_in_affinity_mask()); }

int usable_cpus() {
  const cpu_set_t mask = process_cpus();
  return within_quota(CPU_COUNT(&mask));
}

void run_on_process_cpus() {
  const cpu_set_t mask = process_cpus();
  sched_setaffinity(0, sizeof mask, &mask);
}

void avoid_preempting() {
  const sched_param priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
}

std::optional<size_t> data_cache_bytes(int level) {
  const auto bytes = sysconf(level == 1   ? _SC_LEVEL1_DCACHE_SIZE
                             : level == 2 ? _SC_LEVEL2_CACHE_SIZE
                                          : _SC_LEVEL3_CACHE_SIZE);
  return bytes > 0 ? std::optional<size_t>(bytes) : std::nullopt;
}

int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void sleep_while_equal(const void* word, int value) {
  syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake_all(const void* word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0); }

}  // namespace whimbrel::platform
#endif
