#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <random>

#include "serving/staging.h"
#include "whimbrel/instance_pool.h"
#include "whimbrel/micro_batcher.h"

namespace whimbrel {
namespace {

using namespace std::chrono_literals;
using detail::Outcome;
using detail::Payload;

constexpr int kInstances = 6;
constexpr int kSlots = 2;
constexpr int kCapacity = 8;
constexpr int kRows = 4;
constexpr int kCallers = 6;

// One of `count` values, fixed by the arguments.
int draw(int64_t id, int64_t purpose, int count) {
  return static_cast<int>(std::minstd_rand(std::hash<std::string>()(std::to_string(id * 16 + purpose)))() % count);
}

int64_t id_of(const Payload& payload) { return *static_cast<const int64_t*>(payload.get()); }

// A pool with a batcher in front of it, both of which callers use. It goes through the untyped cores, whose completion
// callbacks can be counted. Every failure's message is the number of the request that caused it.
class Chaos {
 public:
  explicit Chaos(int64_t count) : count_(count), completions_(count), executions_(count) {}

  void run() {
    {
      std::vector<std::jthread> callers;
      for (int i = 0; i < kCallers; ++i) callers.emplace_back([this] { call(); });
    }
    pool_.close();
    batcher_.close();
    for (int64_t id = 0; id < count_; ++id) ASSERT_EQ(completions_[id], 1) << id;
    const PoolDiagnostics end = pool_.diagnostics();
    EXPECT_EQ(std::tuple(end.active, end.queued, alive_.load(), batcher_.queued()), std::tuple(0, 0, 0, 0));
    for (const auto code : {ErrorCode::DeviceError, ErrorCode::OutOfMemory, ErrorCode::InvalidArgument,
                            ErrorCode::InvalidModel, ErrorCode::Cancelled, ErrorCode::Closed, ErrorCode::QueueFull})
      EXPECT_GT(errors_.at(static_cast<size_t>(code)), 0) << to_string(code);
    EXPECT_GT(failed_builds_, 0);
    EXPECT_GT(successes_, count_ / 3);
  }

 private:
  struct Instance {
    std::atomic<int> active{0};
  };

  Payload build(const InstanceContext& context) {
    if (context.generation > 0 && draw(++builds_, 0, 3) == 0) {
      ++failed_builds_;
      throw std::runtime_error("the rebuild failed");
    }
    EXPECT_LE(++alive_, kInstances);
    return std::shared_ptr<Instance>(new Instance, [this](const Instance* instance) {
      EXPECT_EQ(instance->active, 0);
      --alive_;
      delete instance;
    });
  }

  Payload execute(Instance& instance, const Payload& request) {
    const int64_t id = id_of(request);
    EXPECT_LE(++instance.active, kSlots);
    const int attempt = ++executions_[id];
    EXPECT_LE(attempt, 2);
    if (draw(id, 1, 4) == 0) std::this_thread::yield();
    --instance.active;
    const int fate = draw(id, 1 + attempt, attempt == 1 ? 200 : 8);
    if (fate < 2) throw Error(ErrorCode::DeviceError, std::to_string(id));
    if (fate < 3) throw Error(ErrorCode::OutOfMemory, std::to_string(id));
    if (fate < 4 && id > count_ / 4 && !is_batched(id) && fatal_left_.fetch_sub(1) > 0)
      throw Error(ErrorCode::InvalidModel, std::to_string(id));
    if (fate < 6) throw Error(ErrorCode::InvalidArgument, std::to_string(id));
    return std::make_shared<int64_t>(id);
  }

  std::vector<Outcome> run_batch(const std::vector<Payload>& items, const std::stop_token& stop) {
    EXPECT_LE(items.size(), kRows);
    std::vector<Outcome> outcomes;
    for (const Payload& item : items) outcomes.push_back(pool_.run(item, {.stop_token = stop}, WhenFull::Block));
    return outcomes;
  }

  static bool is_batched(int64_t id) { return draw(id, 4, 3) == 0; }

  void complete(int64_t id, const Outcome& outcome) {
    ++completions_[id];
    try {
      EXPECT_EQ(outcome.take<int64_t>(), id);
      ++successes_;
    } catch (const Error& error) {
      ++errors_.at(static_cast<size_t>(error.code()));
      const bool is_the_hosts = error.code() == ErrorCode::Cancelled || error.code() == ErrorCode::Closed ||
                                error.code() == ErrorCode::QueueFull;
      EXPECT_TRUE(is_the_hosts || error.what() == std::to_string(id)) << id << ": " << error.what();
    }
  }

  template <class Host, class Request>
  void send(Host& host, int64_t id, const Request& request, const RequestOptions& options) {
    const auto when_full = static_cast<WhenFull>(draw(id, 5, 3));
    try {
      if (draw(id, 6, 4) == 0) return complete(id, host.run(request, options, when_full));
      host.submit(request, options, when_full, [this, id](const Outcome& outcome) { complete(id, outcome); });
    } catch (const Error&) {
      EXPECT_EQ(when_full, WhenFull::Refuse);
      complete(id, {nullptr, std::current_exception()});
    }
  }

  void call() {
    std::stop_source earlier;
    for (int64_t id = next_++; id < count_; id = next_++) {
      if (id == count_ - count_ / 50) pool_.close();
      if (id == count_ - count_ / 100) batcher_.close();
      std::stop_source stop;
      RequestOptions options{.stop_token = stop.get_token()};
      if (draw(id, 7, 10) == 0) options.deadline = std::chrono::steady_clock::now() + 1us * draw(id, 8, 500);
      const Payload request = std::make_shared<int64_t>(id);
      if (is_batched(id)) {
        send(batcher_, id, detail::BatchItem{request, draw(id, 9, 9), std::to_string(draw(id, 10, 2))}, options);
      } else {
        send(pool_, id, request, options);
      }
      if (draw(id, 11, 10) == 0) earlier.request_stop();
      earlier = stop;
      EXPECT_LE(pool_.diagnostics().queued, kCapacity);
      EXPECT_LE(batcher_.queued(), kCapacity);
    }
  }

  static FailureKind classify(const std::exception_ptr& failure) {
    try {
      std::rethrow_exception(failure);
    } catch (const Error& error) {
      return error.code() == ErrorCode::InvalidModel ? FailureKind::Fatal : classify_failure(failure);
    } catch (...) {
      return FailureKind::Application;
    }
  }

  const int64_t count_;
  std::vector<std::atomic<int>> completions_;
  std::vector<std::atomic<int>> executions_;
  std::array<std::atomic<int>, 16> errors_{};
  std::atomic<int64_t> next_{0};
  std::atomic<int64_t> successes_{0};
  std::atomic<int> builds_{0};
  std::atomic<int> failed_builds_{0};
  std::atomic<int> alive_{0};
  std::atomic<int> fatal_left_{kInstances / 2};
  detail::Pool pool_{[this](const InstanceContext& context, auto) { return build(context); },
                     [this](void* instance, const Payload& request, auto) {
                       return execute(*static_cast<Instance*>(instance), request);
                     },
                     {.instances = kInstances,
                      .concurrency_per_instance = kSlots,
                      .queue_capacity = kCapacity,
                      .first_backoff = 10us,
                      .max_backoff = 100us,
                      .classifier = classify}};
  detail::Batcher batcher_{[this](const auto& items, const auto& stop) { return run_batch(items, stop); },
                           {.max_rows = kRows, .max_tokens = 16, .max_wait = 20us, .queue_capacity = kCapacity}};
};

TEST(Hosting, UnderChaosEveryRequestCompletesOnceWithItsOwnResult) {
  const char* given = std::getenv("WHIMBREL_CHAOS_REQUESTS");
  Chaos(given != nullptr ? std::atoll(given) : 20'000).run();
}

}  // namespace
}  // namespace whimbrel
