#include "base/memory/arena.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "expect_error.h"

namespace whimbrel {
namespace {

TEST(Arena, ReusesTheMemoryOfATensorThatHasGone) {
  const auto arena = std::make_shared<Arena>();
  const void* first = arena->tensor(ElementType::Float32, {1000}).raw_data();
  EXPECT_EQ(arena->tensor(ElementType::Int8, {10}).raw_data(), first);
}

TEST(Arena, LiveBlocksAreAlignedAndNeverOverlap) {
  Arena arena;
  std::mt19937 random(1);
  std::vector<std::span<unsigned char>> live;
  const auto free_one = [&] {
    std::swap(live[random() % live.size()], live.back());
    const std::span block = live.back();
    EXPECT_EQ(std::count(block.begin(), block.end(), static_cast<unsigned char>(block.size())), block.size());
    arena.deallocate(block.data(), block.size());
    live.pop_back();
  };
  for (int step = 0; step < 2000; ++step) {
    if (!live.empty() && random() % 2 == 0) free_one();
    const size_t size = random() % (step % 50 == 0 ? 300000 : 500);
    live.emplace_back(static_cast<unsigned char*>(arena.allocate(size)), size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(live.back().data()) % kAlignment, 0);
    std::memset(live.back().data(), static_cast<unsigned char>(size), size);
  }
  while (!live.empty()) free_one();
}

TEST(Arena, ConcurrentRunsShareOneBudgetWithTheWeights) {
  constexpr size_t kMegabyte = 1 << 20;
  MemoryBudget budget(10 * kMegabyte);
  MemoryBudget::Share weights(budget);
  weights.resize(2 * kMegabyte);
  Arena first(page_allocator(), INT64_MAX, budget);
  Arena second(page_allocator(), INT64_MAX, budget);
  void* held = first.allocate(5 * kMegabyte);
  expect_error(ErrorCode::LimitExceeded, "weights and other runs", [&] { second.allocate(5 * kMegabyte); });
  first.deallocate(held, 5 * kMegabyte);
  first.end_run();
  second.deallocate(second.allocate(5 * kMegabyte), 5 * kMegabyte);
}

TEST(Arena, RefusesToPassItsLimitAndStaysUsable) {
  const auto arena = std::make_shared<Arena>(heap_allocator(), 4096);
  const Tensor held = arena->tensor(ElementType::UInt8, {3000});
  expect_error(ErrorCode::LimitExceeded, "max_live_bytes", [&] { arena->tensor(ElementType::UInt8, {3000}); });
  expect_error(ErrorCode::LimitExceeded, "max_live_bytes", [&] { arena->charge(3000); });
  EXPECT_EQ(arena->tensor(ElementType::UInt8, {100}).size(), 100);
}

TEST(Arena, ShrinksAfterOneOversizedRunButNotInASteadyMix) {
  const auto arena = std::make_shared<Arena>();
  const auto capacity_after = [&](int64_t bytes) {
    arena->tensor(ElementType::UInt8, {bytes});
    arena->end_run();
    return arena->capacity();
  };
  EXPECT_GE(capacity_after(64 << 20), 64 << 20);
  EXPECT_LT(capacity_after(100), 1 << 20);
  for (int round = 0; round < 3; ++round) {
    capacity_after(64 << 20);
    EXPECT_GE(capacity_after(100), 64 << 20);
  }
}

TEST(Arena, ATensorKeepsItAlive) {
  Tensor tensor = std::make_shared<Arena>()->tensor(ElementType::Int32, {4});
  tensor.data<int32_t>()[3] = 7;
  EXPECT_TRUE(Arena::holds(tensor));
  EXPECT_FALSE(Arena::holds(tensor.clone()));
  EXPECT_EQ(tensor.clone().data<int32_t>()[3], 7);
}

}  // namespace
}  // namespace whimbrel
