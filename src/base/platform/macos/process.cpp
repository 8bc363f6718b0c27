#if defined(__APPLE__)
#include "base/platform/process.h"

#include <sys/sysctl.h>
#include <sys/types.h>

#include <atomic>
#include <ctime>

namespace whimbrel::platform {
namespace {

// Null if the system lacks the name, or has zero for it. A 32-bit value fills the low half.
std::optional<size_t> system_value(const char* name) {
  uint64_t value = 0;
  size_t bytes = sizeof(value);
  if (sysctlbyname(name, &value, &bytes, nullptr, 0) != 0 || value == 0) return std::nullopt;
  return value;
}

}  // namespace

// Level 0 is the performance cores. A loop that is shared with the others would wait for them.
int usable_cores() {
  return static_cast<int>(
      system_value("hw.perflevel0.physicalcpu").value_or(system_value("hw.physicalcpu").value_or(1)));
}

std::optional<size_t> data_cache_bytes(int level) {
  if (level == 3) return system_value("hw.l3cachesize");
  const std::optional bytes = system_value(level == 1 ? "hw.perflevel0.l1dcachesize" : "hw.perflevel0.l2cachesize");
  if (!bytes) return system_value(level == 1 ? "hw.l1dcachesize" : "hw.l2cachesize");
  // The kernels take the second level to be a core's own, but a cluster of Apple's cores shares it.
  return level == 1 ? *bytes : *bytes / system_value("hw.perflevel0.cpusperl2").value_or(1);
}

int64_t coarse_milliseconds() {
  return static_cast<int64_t>(clock_gettime_nsec_np(CLOCK_UPTIME_RAW_APPROX) / 1'000'000);
}

void sleep_while_equal(const void* word, int value) { static_cast<const std::atomic<int>*>(word)->wait(value); }

void wake_all(const void* word) { static_cast<std::atomic<int>*>(const_cast<void*>(word))->notify_all(); }

}  // namespace whimbrel::platform
#endif
