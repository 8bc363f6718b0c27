#include "base/threads/thread_pool.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <latch>
#include <thread>

#include "base/platform/process.h"

#if defined(__linux__)
#include <sched.h>
#endif

namespace whimbrel {
namespace {

TEST(ThreadPool, EachSeatIsTakenOnceWithMoreThreadsThanCores) {
  constexpr int kThreads = 70;
  ThreadPool pool;
  for (int round = 0; round < 3; ++round) {
    std::array<std::atomic<int>, kThreads> calls{};
    std::latch all_here(kThreads);
    pool.run(kThreads, [&](int seat) {
      ++calls[seat];
      all_here.arrive_and_wait();
    });
    for (const std::atomic<int>& count : calls) EXPECT_EQ(count, 1);
  }
}

TEST(ThreadPool, AWorkerJoinsAJobThatStartedWhileItWasBusy) {
  const int threads = std::max(platform::usable_cores(), 2);
  ThreadPool pool;
  std::latch first_has_all(threads + 1);
  std::latch second_has_started(1);
  std::jthread first([&] {
    pool.run(threads, [&](int) {
      first_has_all.count_down();
      second_has_started.wait();
    });
  });
  first_has_all.arrive_and_wait();
  std::latch second_has_all(threads);
  std::atomic<int> joined{0};
  pool.run(threads, [&](int seat) {
    if (seat == 0) second_has_started.count_down();
    ++joined;
    second_has_all.arrive_and_wait();
  });
  EXPECT_EQ(joined, threads);
}

TEST(ThreadPool, NoWorkerJoinsWhileTheCallersFillTheCores) {
  const int cores = std::max(platform::usable_cores(), 2);
  ThreadPool pool;
  std::latch others_inside(cores);
  std::latch done(1);
  std::vector<std::jthread> others;
  for (int i = 1; i < cores; ++i) {
    others.emplace_back([&] {
      pool.run(2, [&](int seat) {
        if (seat > 0) return;
        others_inside.count_down();
        done.wait();
      });
    });
  }
  others_inside.arrive_and_wait();
  std::atomic<int> joined{0};
  for (int round = 0; round < 200; ++round) {
    pool.run(2, [&](int seat) {
      joined += seat;
      std::this_thread::yield();
    });
  }
  done.count_down();
  EXPECT_EQ(joined, 0);
}

TEST(ThreadPool, AJobCanPublishAnother) {
  ThreadPool pool;
  std::atomic<int> inner_callers{0};
  std::latch both_here(2);
  pool.run(2, [&](int) {
    both_here.arrive_and_wait();
    pool.run(3, [&](int seat) { inner_callers += seat == 0 ? 1 : 0; });
  });
  EXPECT_EQ(inner_callers, 2);
}

#if defined(__linux__)
TEST(ThreadPool, SharedWorkersDoNotInheritACallersPinning) {
  const auto own_cpus = [] {
    cpu_set_t mask{};
    sched_getaffinity(0, sizeof mask, &mask);
    return CPU_COUNT(&mask);
  };
  const int all = own_cpus();
  // More than any other test uses, so that this caller starts some of them.
  constexpr int kThreads = 80;
  std::jthread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    std::latch all_here(kThreads);
    ThreadPool::shared().run(kThreads, [&](int seat) {
      EXPECT_EQ(own_cpus(), seat == 0 ? 1 : all);
      all_here.arrive_and_wait();
    });
  }).join();
}
#endif

}  // namespace
}  // namespace whimbrel
