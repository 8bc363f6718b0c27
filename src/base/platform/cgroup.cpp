#include "base/platform/cgroup.h"

#include <fstream>
#include <sstream>
#include <vector>

namespace whimbrel::platform {
namespace {

bool lists(const std::string& list, const std::string& word) {
  return ("," + list + ",").find("," + word + ",") != std::string::npos;
}

struct Mount {
  // The group that is the mount's top folder: in a container, the container's own.
  std::string group;
  std::string folder;
};

// Where the controller's hierarchy is mounted, or with no controller that of version 2.
Mount find_mount(const std::string& root, const std::string& controller) {
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    Mount mount;
    std::string skipped;
    std::string type;
    std::string options;
    fields >> skipped >> skipped >> skipped >> mount.group >> mount.folder;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    if (controller.empty() ? type == "cgroup2" : type == "cgroup" && lists(options, controller)) return mount;
  }
  return {"/", "/sys/fs/cgroup/" + controller};
}

// The folders of the process's group and of its ancestors, as far as they are mounted.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && !lists(controllers, controller)) continue;
    const Mount mount = find_mount(root, controllers.empty() ? "" : controller);
    const std::string top = root + mount.folder;
    std::string path = line.substr(second + 1);
    if ((path + "/").starts_with(mount.group + "/")) path.erase(0, mount.group.size());
    for (; path.starts_with('/'); path.resize(path.rfind('/'))) folders.push_back(top + path);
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
    for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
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
