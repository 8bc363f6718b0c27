#if defined(_WIN32)
#include "base/platform/process.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/platform/windows/system.h"

namespace whimbrel::platform {
namespace {

// The cores and caches of the process's group of up to 64 processors.
std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> processor_parts() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) parts.clear();
  return parts;
}

}  // namespace

int usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  // The mask is zero for a process that spans several groups.
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) || allowed == 0) allowed = ~DWORD_PTR{0};
  int cores = 0;
  for (const auto& part : processor_parts())
    cores += part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
  return std::max(cores, 1);
}

std::optional<size_t> data_cache_bytes(int level) {
  for (const auto& part : processor_parts()) {
    if (part.Relationship != RelationCache || part.Cache.Level != level || part.Cache.Size == 0) continue;
    if (part.Cache.Type == CacheData || part.Cache.Type == CacheUnified) return part.Cache.Size;
  }
  return std::nullopt;
}

int fork_count() { return 0; }

// The system's cheap clock is only good to 16 milliseconds.
int64_t coarse_milliseconds() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

void sleep_while_equal(const void* word, int value) {
  WaitOnAddress(const_cast<void*>(word), &value, sizeof(value), INFINITE);
}

void wake_all(const void* word) { WakeByAddressAll(const_cast<void*>(word)); }

}  // namespace whimbrel::platform
#endif
