#include <gtest/gtest.h>

#include <atomic>

#include "serving/staging.h"
#include "whimbrel/instance_pool.h"
#include "whimbrel/micro_batcher.h"

namespace whimbrel {
namespace {

using namespace std::chrono_literals;
using Instance = std::shared_ptr<InstanceContext>;
using Pool = InstancePool<int, int, Instance>;

Error lost_device() { return {ErrorCode::DeviceError, "the device is lost"}; }

// Each request, and each rebuild, waits for its verdict. A response is the request negated.
class Pooling : public testing::Test {
 protected:
  struct Step {
    InstanceContext instance;
    int request = 0;
    std::stop_token stop;
    Verdict verdict;
  };

  void open(PoolOptions options) {
    options.clock = clock;
    if (options.threads_per_instance == 0) options.threads_per_instance = 1;
    options.classifier = [](const std::exception_ptr& failure) {
      try {
        std::rethrow_exception(failure);
      } catch (const std::domain_error&) {
        return FailureKind::Fatal;
      } catch (...) {
        return classify_failure(failure);
      }
    };
    const auto build = [this](const InstanceContext& context, const std::stop_token& stop) {
      if (context.generation > 0) announce(rebuilds, {context, 0, stop});
      ++alive;
      return Instance(new InstanceContext(context), [this](const InstanceContext* instance) {
        --alive;
        delete instance;
      });
    };
    const auto execute = [this](Instance& instance, const int& request, const std::stop_token& stop) {
      announce(runs, {*instance, request, stop});
      return -request;
    };
    pool.emplace(build, execute, options);
  }

  static void announce(Channel<Step>& channel, const Step& step) {
    channel.put(step);
    step.verdict.await();
  }

  struct Started : Step {
    std::future<int> result;
  };
  Started start(int request, const RequestOptions& options = {}) {
    std::future<int> result = pool->submit(request, options);
    return {runs.take(), std::move(result)};
  }
  static void finish(Started& started) {
    started.verdict.pass();
    EXPECT_EQ(started.result.get(), -started.request);
  }

  InstanceDiagnostics instance(int index) const { return pool->diagnostics().instances.at(index); }
  void await_health(int index, Health health) const {
    until([&] { return instance(index).health == health; });
  }

  std::shared_ptr<ManualClock> clock = std::make_shared<ManualClock>();
  Channel<Step> runs;
  Channel<Step> rebuilds;
  std::atomic<int> alive{0};
  std::optional<Pool> pool;
};

TEST_F(Pooling, ConcurrencyFollowsTheThreadsUnlessItIsGiven) {
  for (const auto& [threads, given, expected] : {std::tuple{1, 0, 1}, {6, 0, 3}, {64, 0, 8}, {2, 20, 20}}) {
    open({.threads_per_instance = threads, .concurrency_per_instance = given});
    EXPECT_EQ(instance(0).threads, threads);
    EXPECT_EQ(instance(0).max_requests, expected);
  }
}

TEST(Pool, AutomaticThreadsShareTheCoresUpToTheirBound) {
  const auto threads = [](const PoolOptions& options) {
    InstancePool<int, int, int> pool([](const InstanceContext& context, auto) { return context.threads; },
                                     [](int& instance, const int&, auto) { return instance; }, options);
    return pool.run(0);
  };
  const int cores = threads({.max_auto_threads = 4096});
  EXPECT_GE(cores, 1);
  EXPECT_EQ(threads({.instances = 2, .max_auto_threads = 4096}), std::max(1, cores / 2));
  EXPECT_EQ(threads({.max_auto_threads = 1}), 1);
}

TEST_F(Pooling, TiesRotateAndOtherwiseTheLeastBusyInstanceServes) {
  open({.instances = 3, .concurrency_per_instance = 2});
  for (int request = 0; request < 6; ++request) {
    Started one = start(request);
    EXPECT_EQ(one.instance.index, request % 3);
    finish(one);
  }
  std::vector<Started> busy;
  for (int request = 0; request < 3; ++request) busy.push_back(start(request));
  finish(busy[1]);
  busy[1] = start(7);
  EXPECT_EQ(busy[1].instance.index, 1);
  EXPECT_EQ(pool->diagnostics().active, 3);
  for (Started& one : busy) finish(one);
}

TEST_F(Pooling, OneQueueHoldsWhatFindsNoSlotAndPushesBack) {
  open({.queue_capacity = 1});
  Started running = start(1);
  auto queued = pool->submit(2);
  expect_error(ErrorCode::QueueFull, "queue_capacity", [&] { pool->try_run(3); });
  auto blocked = std::async(std::launch::async, [&] { return pool->run(4); });
  const PoolDiagnostics diagnostics = pool->diagnostics();
  EXPECT_EQ(std::tuple(diagnostics.active, diagnostics.queued, diagnostics.capacity, diagnostics.healthy),
            std::tuple(1, 1, 1, 1));
  finish(running);
  for (const int request : {2, 4}) {
    const Step step = runs.take();
    EXPECT_EQ(step.request, request);
    step.verdict.pass();
  }
  EXPECT_EQ(queued.get(), -2);
  EXPECT_EQ(blocked.get(), -4);
}

TEST_F(Pooling, ARequestIsCancelledWhereverItIsAndItsSlotComesBack) {
  open({.queue_capacity = 1});
  std::array<std::stop_source, 2> stops;
  Started running = start(1, {.deadline = clock->now() + 1s});
  auto queued = pool->submit(2, {.stop_token = stops[0].get_token()});
  auto outside = pool->submit(3, {.stop_token = stops[1].get_token()}, WhenFull::Defer);
  stops[1].request_stop();
  expect_failure(ErrorCode::Cancelled, "stop", outside);
  stops[0].request_stop();
  expect_failure(ErrorCode::Cancelled, "stop", queued);

  EXPECT_FALSE(running.stop.stop_requested());
  clock->advance(1s);
  EXPECT_TRUE(running.stop.stop_requested());
  running.verdict.pass();
  expect_failure(ErrorCode::Cancelled, "deadline", running.result);
  EXPECT_EQ(pool->diagnostics().active, 0);
  Started next = start(4);
  finish(next);
}

TEST_F(Pooling, AnApplicationsFailureReachesItsCallerUnchangedAndCausesNoRebuild) {
  open({});
  Started bad = start(1);
  bad.verdict.raise(std::out_of_range("no such label"));
  EXPECT_THROW(bad.result.get(), std::out_of_range);
  EXPECT_EQ(instance(0).health, Health::Healthy);
  EXPECT_EQ(instance(0).active_requests, 0);
  EXPECT_EQ(instance(0).last_failure, "");
}

TEST(Pool, TheDefaultClassifierSortsByType) {
  const auto kind = [](const auto& exception) { return classify_failure(std::make_exception_ptr(exception)); };
  EXPECT_EQ(kind(lost_device()), FailureKind::Recoverable);
  EXPECT_EQ(kind(Error(ErrorCode::Internal, "")), FailureKind::Recoverable);
  EXPECT_EQ(kind(Error(ErrorCode::OutOfMemory, "")), FailureKind::MemoryPressure);
  EXPECT_EQ(kind(std::bad_alloc()), FailureKind::MemoryPressure);
  EXPECT_EQ(kind(Error(ErrorCode::InvalidArgument, "")), FailureKind::Application);
  EXPECT_EQ(kind(Error(ErrorCode::Cancelled, "")), FailureKind::Application);
  EXPECT_EQ(kind(42), FailureKind::Application);
}

TEST_F(Pooling, AFailedInstanceDrainsIsDestroyedAndIsRebuiltOnceWhileTheOtherServes) {
  open({.instances = 2, .concurrency_per_instance = 2});
  Started first = start(1);
  Started other = start(2);
  Started second = start(3);
  finish(other);

  first.verdict.raise(lost_device());
  const Step retry = runs.take();
  EXPECT_EQ(std::pair(retry.request, retry.instance.index), std::pair(1, 1));
  EXPECT_EQ(instance(0).health, Health::Draining);
  EXPECT_EQ(instance(0).last_failure, "DeviceError: the device is lost");
  EXPECT_EQ(pool->diagnostics().healthy, 1);
  EXPECT_EQ(alive, 2);
  retry.verdict.pass();
  EXPECT_EQ(first.result.get(), -1);

  second.verdict.raise(std::bad_alloc());
  EXPECT_THROW(second.result.get(), std::bad_alloc);
  const Step rebuild = rebuilds.take();
  EXPECT_EQ(alive, 1);
  EXPECT_EQ(std::tuple(rebuild.instance.index, rebuild.instance.generation, rebuild.instance.threads),
            std::tuple(0, 1, 1));
  EXPECT_EQ(std::pair(instance(0).health, instance(0).attempt), std::pair(Health::Recovering, int64_t{1}));
  rebuild.verdict.pass();
  await_health(0, Health::Healthy);
  EXPECT_EQ(std::tuple(instance(0).generation, instance(0).recoveries, instance(0).attempt), std::tuple(1, 1, 0));
  pool->close();
  EXPECT_TRUE(rebuilds.empty() && runs.empty());
}

TEST_F(Pooling, WithOneInstanceRequestsWaitForItAndAreRetriedOnlyOnce) {
  open({.queue_capacity = 2});
  Started failing = start(1);
  failing.verdict.raise(lost_device());
  const Step rebuild = rebuilds.take();
  auto waiting = pool->submit(2);
  expect_error(ErrorCode::QueueFull, "queue_capacity", [&] { pool->try_run(3); });
  rebuild.verdict.pass();

  const Step retry = runs.take();
  EXPECT_EQ(std::pair(retry.request, retry.instance.generation), std::pair(1, int64_t{1}));
  retry.verdict.raise(lost_device());
  rebuilds.take().verdict.pass();
  expect_failure(ErrorCode::DeviceError, "lost", failing.result);
  runs.take().verdict.pass();
  EXPECT_EQ(waiting.get(), -2);
}

TEST_F(Pooling, AFailingRebuildBacksOffExponentiallyUpToItsBound) {
  open({.first_backoff = 1s, .max_backoff = 5s});
  start(1).verdict.raise(std::bad_alloc());
  int64_t attempt = 0;
  for (const auto expected : {1s, 2s, 4s, 5s, 5s}) {
    rebuilds.take().verdict.raise(std::runtime_error("not yet"));
    EXPECT_EQ(clock->next_alarm(), expected);
    EXPECT_EQ(std::tuple(instance(0).health, instance(0).attempt, instance(0).last_failure, instance(0).generation),
              std::tuple(Health::Faulted, ++attempt, "not yet", 0));
    clock->advance(expected);
  }
  rebuilds.take().verdict.pass();
  await_health(0, Health::Healthy);
  EXPECT_EQ(instance(0).recoveries, 1);
}

TEST_F(Pooling, AFatalFailureRemovesAnInstanceAndWithNoneLeftRequestsFailAtOnce) {
  open({.instances = 2});
  start(1).verdict.raise(std::domain_error("burnt"));
  await_health(0, Health::Disposed);
  Started last = start(2);
  EXPECT_EQ(last.instance.index, 1);
  auto queued = pool->submit(3);
  last.verdict.raise(std::domain_error("melted"));
  EXPECT_THROW(last.result.get(), std::domain_error);
  expect_failure(ErrorCode::ProviderUnavailable, "melted", queued);
  expect_error(ErrorCode::ProviderUnavailable, "no instance left", [&] { pool->run(4); });
  await_health(1, Health::Disposed);
  EXPECT_EQ(alive, 0);
  EXPECT_TRUE(rebuilds.empty());
}

TEST_F(Pooling, ClosingFailsTheQueueStopsRecoveryAndWaitsForRequestsInFlight) {
  open({.instances = 3});
  start(1).verdict.raise(std::bad_alloc());
  const Step rebuilding = rebuilds.take();
  start(2).verdict.raise(std::bad_alloc());
  rebuilds.take().verdict.raise(std::runtime_error("not yet"));
  await_health(1, Health::Faulted);
  Started running = start(3);
  auto queued = pool->submit(4);

  auto closing = std::async(std::launch::async, [&] { pool->close(); });
  expect_failure(ErrorCode::Closed, "closed", queued);
  expect_error(ErrorCode::Closed, "closed", [&] { pool->run(5); });
  until([&] { return rebuilding.stop.stop_requested(); });
  rebuilding.verdict.pass();
  await_health(0, Health::Disposed);
  await_health(1, Health::Disposed);
  EXPECT_FALSE(is_ready(closing) || running.stop.stop_requested());
  finish(running);
  closing.get();
  EXPECT_EQ(alive, 0);
}

TEST_F(Pooling, ABatcherInFrontOfItPassesOnCancellation) {
  open({});
  MicroBatcher<int, int> batcher(
      [&](const std::vector<int>& items, const std::stop_token& stop) {
        return std::vector(items.size(), pool->run(items[0] + items[1], {.stop_token = stop}));
      },
      {.max_rows = 2, .clock = clock});
  std::stop_source stop;
  batcher.submit(1, {.stop_token = stop.get_token()});
  batcher.submit(2, {.stop_token = stop.get_token()});
  const Step step = runs.take();
  EXPECT_EQ(step.request, 3);
  stop.request_stop();
  EXPECT_TRUE(step.stop.stop_requested());
  step.verdict.pass();
}

TEST(Pool, AFailureToStartReachesTheCallerAndDestroysWhatWasBuilt) {
  const auto witness = std::make_shared<InstanceContext>();
  const auto build = [&](const InstanceContext& context, auto) {
    if (context.index == 2) throw lost_device();
    return witness;
  };
  expect_error(ErrorCode::DeviceError, "lost",
               [&] { Pool(build, [](auto&, auto, auto) { return 0; }, {.instances = 3}).close(); });
  EXPECT_EQ(witness.use_count(), 1);
}

TEST_F(Pooling, AnImpossibleOptionIsNamed) {
  const std::vector<std::pair<std::string, PoolOptions>> cases{
      {"instances", {.instances = 0}},
      {"threads_per_instance", {.threads_per_instance = -1}},
      {"max_auto_threads", {.max_auto_threads = 0}},
      {"concurrency_per_instance", {.concurrency_per_instance = -1}},
      {"queue_capacity", {.queue_capacity = 0}},
      {"first_backoff", {.first_backoff = 0s}},
      {"max_backoff", {.first_backoff = 2s, .max_backoff = 1s}}};
  for (const auto& each : cases) expect_error(ErrorCode::InvalidArgument, each.first, [&] { open(each.second); });
}

}  // namespace
}  // namespace whimbrel
