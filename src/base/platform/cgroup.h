#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace whimbrel::platform {

// The tightest limits on this process's control group and those above it, in version 1 or 2. `root` is put before
// /proc and /sys.
std::optional<uint64_t> cgroup_memory_limit(const std::string& root = "");
std::optional<double> cgroup_cpu_quota(const std::string& root = "");

}  // namespace whimbrel::platform
