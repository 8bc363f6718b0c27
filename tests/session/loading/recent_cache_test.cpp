#include "session/loading/recent_cache.h"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "expect_error.h"

namespace whimbrel {
namespace {

auto making(int value) {
  return [value] { return std::make_shared<int>(value); };
}

TEST(RecentCache, TwoKeysAreMadeAtOnce) {
  RecentCache<int, int> cache(2);
  std::latch both_making(2);
  const auto get = [&](int key) {
    const auto make = [&] {
      both_making.arrive_and_wait();
      return std::make_shared<int>(key);
    };
    EXPECT_EQ(*cache.get(key, nullptr, make), key);
  };
  const std::jthread other(get, 1);
  get(2);
}

TEST(RecentCache, AFailureEvictsNothing) {
  RecentCache<int, int> cache(1);
  cache.get(1, nullptr, making(10));
  const auto failing = []() -> std::shared_ptr<int> { throw Error(ErrorCode::InvalidModel, "no"); };
  expect_error(ErrorCode::InvalidModel, "no", [&] { cache.get(2, nullptr, failing); });
  EXPECT_EQ(*cache.get(1, nullptr, making(11)), 10);
  EXPECT_EQ(*cache.get(2, nullptr, making(20)), 20);
  EXPECT_EQ(*cache.get(1, nullptr, making(12)), 12);
}

TEST(RecentCache, AWaitForTheSameKeyCanBeCancelledOrSharesTheValue) {
  struct Stopped final : StopSource {
    bool stop_requested() const noexcept override { return true; }
  };
  RecentCache<int, int> cache(2);
  std::latch started(1);
  std::latch may_finish(1);
  const std::jthread maker([&] {
    cache.get(1, nullptr, [&] {
      started.count_down();
      may_finish.wait();
      return std::make_shared<int>(10);
    });
  });
  started.wait();
  const Stopped stop;
  expect_error(ErrorCode::Cancelled, "cancelled", [&] { cache.get(1, &stop, making(11)); });
  may_finish.count_down();
  EXPECT_EQ(*cache.get(1, nullptr, making(12)), 10);
}

}  // namespace
}  // namespace whimbrel
