#include "base/threads/compute.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "base/memory/arena.h"
#include "expect_error.h"

namespace whimbrel {
namespace {

bool visits_each_index_once(const Compute& compute, int64_t count) {
  std::vector<int> visits(count);
  compute.parallel_for(count, [&](int64_t index, int worker) { visits[index] += worker < compute.threads() ? 1 : 2; });
  return std::count(visits.begin(), visits.end(), 1) == count;
}

// Returns only if `threads` threads run the body at the same time.
void meet(int threads) {
  std::latch all_here(threads);
  Compute(threads).parallel_for(threads, [&](int64_t, int) { all_here.arrive_and_wait(); });
}

TEST(Compute, VisitsEachIndexOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    for (const int64_t count : {0, 1, 2, 7, 1000}) EXPECT_TRUE(visits_each_index_once(Compute(threads), count));
  }
}

TEST(Compute, RangesCoverTheCountAndStartOnAGrain) {
  for (const int64_t count : {1, 15, 16, 17, 100000}) {
    std::atomic<int64_t> covered{0};
    Compute(3).parallel_ranges(count, 16, [&](int64_t begin, int64_t end, int) {
      EXPECT_EQ(begin % 16, 0);
      covered += end - begin;
    });
    EXPECT_EQ(covered, count);
  }
}

TEST(Compute, ManyCallersShareThePool) {
  std::vector<std::jthread> callers;
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([] {
      const Compute compute(3);
      for (int round = 0; round < 200; ++round) EXPECT_TRUE(visits_each_index_once(compute, 20));
    });
  }
}

TEST(Compute, ANestedLoopStaysOnItsThread) {
  const Compute compute(2);
  compute.parallel_for(4, [&](int64_t, int) {
    const auto outer = std::this_thread::get_id();
    compute.parallel_for(4, [&](int64_t, int) { EXPECT_EQ(std::this_thread::get_id(), outer); });
  });
}

TEST(Compute, AWorkersExceptionReachesTheCaller) {
  const Compute compute(2);
  std::latch both_here(2);
  expect_error(ErrorCode::InvalidArgument, "from the worker", [&] {
    compute.parallel_for(2, [&](int64_t, int worker) {
      both_here.arrive_and_wait();
      if (worker == 1) throw Error(ErrorCode::InvalidArgument, "from the worker");
    });
  });
  EXPECT_TRUE(visits_each_index_once(compute, 10));
}

TEST(Compute, AStopEndsTheLoopEarly) {
  struct StopAfterTen final : StopSource {
    bool stop_requested() const noexcept override { return done >= 10; }
    std::atomic<int> done{0};
  };
  for (const int threads : {1, 2}) {
    StopAfterTen stop;
    const Compute compute(threads, std::make_shared<Arena>(), &stop);
    expect_error(ErrorCode::Cancelled, "cancelled",
                 [&] { compute.parallel_for(1000, [&](int64_t, int) { ++stop.done; }); });
    EXPECT_LT(stop.done, 10 + threads);
  }
}

#if !defined(__SANITIZE_THREAD__)  // It does not let a forked child start threads.
TEST(Compute, TheChildOfAForkGetsWorkersOfItsOwn) {
  meet(3);
  const pid_t child = fork();
  if (child == 0) {
    meet(3);
    _exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}
#endif

TEST(Compute, AllOfItsThreadsRunAtOnce) {
  for (int round = 0; round < 20; ++round) EXPECT_NO_THROW(meet(4));
}

}  // namespace
}  // namespace whimbrel
