#include "base/platform/cgroup.h"

#include <fstream>
#include <vector>

namespace whimbrel::platform {
namespace {

// The folders of the process's group and its ancestors. In a container the group's own folder is mounted as the top
// one, which is among them.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    const std::string top = root + "/sys/fs/cgroup" + (unified ? "" : "/" + controller);
    for (std::string path = line.substr(second + 1); path.starts_with('/'); path.resize(path.rfind('/'))) {
      folders.push_back(top + path);
    }
    folders.push_back(top);
  }
  return folders;
}

// The positive numbers that a file starts with. "max" and -1, which mean no limit, end them.
std::vector<int64_t> read_numbers(const std::string& path) {
  std::vector<int64_t> numbers;
  std::ifstream file(path);
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

template <class T>
void tighten(std::optional<T>& limit, T value) {
  if (!limit || value < *limit) limit = value;
}

}  // namespace

std::optional<uint64_t> cgroup_memory_limit(const std::string& root) {
  std::optional<uint64_t> limit;
  for (const std::string& folder : group_folders(root, "memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      for (const int64_t bytes : read_numbers(folder + file)) tighten<uint64_t>(limit, bytes);
    }
  }
  return limit;
}

std::optional<double> cgroup_cpu_quota(const std::string& root) {
  std::optional<double> limit;
  for (const std::string& folder : group_folders(root, "cpu")) {
    std::vector<int64_t> quota_and_period = read_numbers(folder + "/cpu.max");
    for (const char* file : {"/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
      for (const int64_t number : read_numbers(folder + file)) quota_and_period.push_back(number);
    }
    if (quota_and_period.size() != 2) continue;
    tighten(limit, static_cast<double>(quota_and_period[0]) / static_cast<double>(quota_and_period[1]));
  }
  return limit;
}

}  // namespace whimbrel::platform
