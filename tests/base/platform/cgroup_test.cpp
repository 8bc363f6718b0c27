#include "base/platform/cgroup.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace whimbrel::platform {
namespace {

class Cgroup : public testing::Test {
 protected:
  ~Cgroup() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  const std::string root = testing::TempDir() + "cgroup-" + std::to_string(getpid());
};

TEST_F(Cgroup, TheTightestAncestorCountsInVersion2) {
  write("/proc/self/cgroup", "0::/pod/service\n");
  write("/sys/fs/cgroup/pod/service/cpu.max", "max 100000\n");
  write("/sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  write("/sys/fs/cgroup/cpu.max", "400000 100000\n");
  write("/sys/fs/cgroup/pod/service/memory.max", "2048\n");
  write("/sys/fs/cgroup/pod/memory.max", "max\n");
  EXPECT_EQ(cgroup_cpu_quota(root), 1.5);
  EXPECT_EQ(cgroup_memory_limit(root), 2048);
}

TEST_F(Cgroup, AContainersOwnGroupIsTheTopFolderInVersion1) {
  write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(cgroup_cpu_quota(root), 0.5);
  EXPECT_EQ(cgroup_memory_limit(root), 4096);
}

TEST_F(Cgroup, ASubgroupIsFoundBelowWhereItsContainerIsMounted) {
  write("/proc/self/cgroup", "4:cpu,cpuacct:/docker/abc/worker\n3:memory:/docker/abc/worker\n");
  write("/proc/self/mountinfo",
        "30 25 0:26 /docker/abc /limits/memory rw shared:9 - cgroup cgroup rw,memory\n"
        "31 25 0:27 /docker/abc /limits/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n");
  write("/limits/memory/memory.limit_in_bytes", "4096\n");
  write("/limits/memory/worker/memory.limit_in_bytes", "1024\n");
  write("/limits/cpu,cpuacct/worker/cpu.cfs_quota_us", "200000\n");
  write("/limits/cpu,cpuacct/worker/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root), 2);
  EXPECT_EQ(cgroup_memory_limit(root), 1024);
}

TEST_F(Cgroup, TheLimitFromWhichAGroupIsThrottledCounts) {
  write("/proc/self/cgroup", "0::/\n");
  write("/sys/fs/cgroup/memory.max", "max\n");
  write("/sys/fs/cgroup/memory.high", "512\n");
  EXPECT_EQ(cgroup_memory_limit(root), 512);
}

TEST_F(Cgroup, NoQuotaIsNoLimit) {
  EXPECT_EQ(cgroup_memory_limit(root), std::nullopt);
  write("/proc/self/cgroup", "4:cpu:/\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root), std::nullopt);
}

}  // namespace
}  // namespace whimbrel::platform
