#include <gtest/gtest.h>

#include "serving/staging.h"
#include "whimbrel/micro_batcher.h"

namespace whimbrel {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;
using Batcher = MicroBatcher<std::string, std::string>;

// A word's length is its size and its group is its first letter. Each batch waits for its verdict.
class Batching : public testing::Test {
 protected:
  struct Batch {
    Words words;
    std::stop_token stop;
    std::thread::id thread;
    Verdict verdict;
  };

  void open(BatcherOptions options) {
    options.clock = clock;
    const auto shout = [this](Words words, const std::stop_token& stop) {
      const Batch batch{words, stop, std::this_thread::get_id()};
      batches.put(batch);
      batch.verdict.await();
      std::erase(words, "a dropped word");
      for (std::string& word : words) word += "!";
      return words;
    };
    batcher.emplace(
        shout, options, [](const std::string& word) { return std::ssize(word); },
        [](const std::string& word) { return word.substr(0, 1); });
  }

  std::vector<std::future<std::string>> submit(const Words& words) {
    std::vector<std::future<std::string>> results;
    for (const std::string& word : words) results.push_back(batcher->submit(word));
    return results;
  }

  void expect_batch(const Words& words) {
    const Batch batch = batches.take();
    EXPECT_EQ(batch.words, words);
    batch.verdict.pass();
  }

  // Keeps the dispatcher busy, so that the test decides what it finds in the queue.
  Batch occupy() {
    batcher->submit("~");
    clock->advance(2ms);
    return batches.take();
  }

  std::shared_ptr<ManualClock> clock = std::make_shared<ManualClock>();
  Channel<Batch> batches;
  std::optional<Batcher> batcher;
};

TEST_F(Batching, AFullBatchLeavesAtOnceAndEachCallerGetsItsOwnResult) {
  open({.max_rows = 3});
  auto results = submit({"a1", "a2"});
  auto blocking = std::async(std::launch::async, [&] { return batcher->run("a3"); });
  expect_batch({"a1", "a2", "a3"});
  EXPECT_EQ(results[0].get(), "a1!");
  EXPECT_EQ(results[1].get(), "a2!");
  EXPECT_EQ(blocking.get(), "a3!");
}

TEST_F(Batching, APartialBatchLeavesWhenItsOldestItemHasWaited) {
  open({.max_wait = 5ms});
  submit({"a1"});
  EXPECT_EQ(clock->next_alarm(), 5ms);
  clock->advance(4ms);
  submit({"a2"});
  EXPECT_EQ(batcher->queued(), 2);
  clock->advance(1ms);
  expect_batch({"a1", "a2"});
}

TEST_F(Batching, PaddedCellsBoundABatch) {
  open({.max_tokens = 8});
  const Batch busy = occupy();
  submit({"a", "a", "aaa", "aaaa", "a"});
  clock->advance(2ms);
  busy.verdict.pass();
  expect_batch({"a", "a"});
  expect_batch({"aaa", "aaaa"});
  expect_batch({"a"});
}

TEST_F(Batching, AnItemLongerThanTheBoundRunsAloneAndAtOnce) {
  open({.max_tokens = 4});
  submit({"aaaaaaa", "a"});
  expect_batch({"aaaaaaa"});
  clock->advance(2ms);
  expect_batch({"a"});
}

TEST_F(Batching, GroupsStayApartAndABusyOneDoesNotStarveAQuietOne) {
  open({.max_rows = 2});
  const Batch busy = occupy();
  submit({"b1", "a1", "a2", "a3", "a4", "a5", "a6"});
  busy.verdict.pass();
  const Batch first = batches.take();
  EXPECT_EQ(first.words, (Words{"a1", "a2"}));
  clock->advance(2ms);
  first.verdict.pass();
  expect_batch({"b1"});
  expect_batch({"a3", "a4"});
  expect_batch({"a5", "a6"});
}

TEST_F(Batching, WithAPaddingBoundSimilarLengthsLeaveTogether) {
  open({.max_padding = 0.2});
  const Batch busy = occupy();
  submit({"aaaaa", "a", "aaaa", "aaaaaaaaaaaa", "a", "aaaaa"});
  clock->advance(2ms);
  busy.verdict.pass();
  expect_batch({"aaaaa", "aaaaa", "aaaa"});
  expect_batch({"a", "a"});
  expect_batch({"aaaaaaaaaaaa"});
}

TEST_F(Batching, OneDispatcherRunsOneBatchAtATime) {
  open({.max_rows = 1});
  submit({"a1", "a2"});
  const Batch first = batches.take();
  EXPECT_EQ(batcher->queued(), 1);
  first.verdict.pass();
  const Batch second = batches.take();
  EXPECT_EQ(second.thread, first.thread);
  EXPECT_NE(second.thread, std::this_thread::get_id());
  second.verdict.pass();
}

TEST_F(Batching, CancellingOrADeadlineRemovesAQueuedItem) {
  open({});
  std::stop_source stop;
  auto stopped = batcher->submit("a1", {.stop_token = stop.get_token()});
  auto late = batcher->submit("a2", {.deadline = clock->now() + 1ms});
  submit({"a3"});
  stop.request_stop();
  expect_failure(ErrorCode::Cancelled, "asked to stop", stopped);
  clock->advance(1ms);
  expect_failure(ErrorCode::Cancelled, "deadline", late);
  EXPECT_EQ(batcher->queued(), 1);
  expect_error(ErrorCode::Cancelled, "stop", [&] { batcher->run("a4", {.stop_token = stop.get_token()}); });
  expect_error(ErrorCode::Cancelled, "deadline", [&] { batcher->run("a5", {.deadline = clock->now()}); });
  clock->advance(1ms);
  expect_batch({"a3"});
}

TEST_F(Batching, ARunningBatchStopsOnlyWhenAllOfItsCallersHaveCancelled) {
  open({.max_rows = 2});
  for (const bool both : {true, false}) {
    std::stop_source first_stop;
    std::stop_source second_stop;
    auto first = batcher->submit("a1", {.stop_token = first_stop.get_token()});
    auto second = batcher->submit("a2", {.stop_token = second_stop.get_token()});
    const Batch batch = batches.take();
    first_stop.request_stop();
    expect_failure(ErrorCode::Cancelled, "stop", first);
    EXPECT_FALSE(batch.stop.stop_requested());
    if (both) second_stop.request_stop();
    EXPECT_EQ(batch.stop.stop_requested(), both);
    batch.verdict.pass();
    if (both) {
      expect_failure(ErrorCode::Cancelled, "stop", second);
    } else {
      EXPECT_EQ(second.get(), "a2!");
    }
  }
}

TEST_F(Batching, AFullQueueRefusesATryAndMakesOthersWaitCancellably) {
  open({.max_rows = 1, .queue_capacity = 1});
  const Batch busy = occupy();
  submit({"a1"});
  expect_error(ErrorCode::QueueFull, "queue_capacity", [&] { batcher->try_run("a2"); });

  auto late = std::async(std::launch::async, [&] { return batcher->run("a3", {.deadline = clock->now() + 1s}); });
  clock->next_alarm();
  auto patient = batcher->submit("a4", {}, WhenFull::Defer);
  clock->advance(1s);
  expect_failure(ErrorCode::Cancelled, "deadline", late);
  EXPECT_EQ(batcher->queued(), 1);

  busy.verdict.pass();
  expect_batch({"a1"});
  expect_batch({"a4"});
  EXPECT_EQ(patient.get(), "a4!");
}

TEST_F(Batching, AFailureOrAWrongCountReachesThatBatchAndNoOther) {
  open({.max_rows = 2});
  auto results = submit({"a1", "a2", "a3", "a dropped word", "a5", "a6"});
  batches.take().verdict.raise(Error(ErrorCode::DeviceError, "it broke"));
  batches.take().verdict.pass();
  batches.take().verdict.pass();
  EXPECT_EQ(results[5].get(), "a6!");
  for (const int i : {0, 1}) expect_failure(ErrorCode::DeviceError, "it broke", results[i]);
  for (const int i : {2, 3}) expect_failure(ErrorCode::InvalidArgument, "1 results for 2 items", results[i]);
}

TEST_F(Batching, ClosingFailsTheQueuedItemsAndWaitsForTheRunningBatch) {
  open({.max_rows = 1, .queue_capacity = 1});
  auto results = submit({"a1", "a2"});
  const Batch running = batches.take();
  auto waiting = batcher->submit("a3", {}, WhenFull::Defer);
  auto closing = std::async(std::launch::async, [&] { batcher->close(); });
  expect_failure(ErrorCode::Closed, "closed", results[1]);
  expect_failure(ErrorCode::Closed, "closed", waiting);
  expect_error(ErrorCode::Closed, "closed", [&] { batcher->run("a4"); });
  EXPECT_FALSE(is_ready(closing));
  EXPECT_FALSE(running.stop.stop_requested());
  running.verdict.pass();
  closing.get();
  EXPECT_EQ(results[0].get(), "a1!");
  batcher->close();
}

TEST(Batcher, TheSystemsClockSendsAPartialBatchOff) {
  Batcher batcher([](Words words, const std::stop_token&) { return words; }, {.max_wait = 100us});
  EXPECT_EQ(batcher.run("alone"), "alone");
}

TEST(Batcher, AnImpossibleOptionIsNamed) {
  const std::vector<std::pair<std::string, BatcherOptions>> cases{{"max_rows", {.max_rows = 0}},
                                                                  {"max_tokens", {.max_tokens = 0}},
                                                                  {"max_wait", {.max_wait = -1ms}},
                                                                  {"queue_capacity", {.queue_capacity = 0}},
                                                                  {"max_padding", {.max_padding = -1}}};
  for (const auto& each : cases) {
    expect_error(ErrorCode::InvalidArgument, each.first,
                 [&] { Batcher([](Words words, const std::stop_token&) { return words; }, each.second).close(); });
  }
}

}  // namespace
}  // namespace whimbrel
