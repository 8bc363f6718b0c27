#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <stop_token>

#include "whimbrel/export.h"

// What MicroBatcher and InstancePool share.
namespace whimbrel {

/// Time as the batcher and the pool see it. A test supplies its own. Any threads may call it at once.
class WHIMBREL_API Clock {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  virtual ~Clock();

  virtual TimePoint now() const = 0;
  /// Has `ring` called at that time or soon after, but never from inside this call. Returns a number for cancel().
  virtual std::uint64_t set_alarm(TimePoint when, std::function<void()> ring) = 0;
  /// The alarm may still ring if it is due.
  virtual void cancel(std::uint64_t alarm) = 0;
};

struct RequestOptions {
  /// Each of these three ends a request with Cancelled, wherever it is.
  std::stop_token stop_token = {};
  std::optional<Clock::TimePoint> deadline = std::nullopt;
  /// Asked about every 50 ms while the caller's thread waits, as an interpreter needs for its signals.
  std::function<bool()> interrupted = nullptr;
  /// It is queued behind those whose number is no higher, and before the others.
  std::int64_t priority = 0;
};

/// What a request that finds the queue full does.
enum class WhenFull {
  Block,   ///< The call returns once there is room.
  Refuse,  ///< The call throws QueueFull.
  Defer,   ///< The call returns, and the request waits for room by itself. For event loops, which must not block.
};

// The untyped core under the templates. It is not for direct use.
namespace detail {

using Payload = std::shared_ptr<void>;

struct Outcome {
  Payload value = nullptr;
  std::exception_ptr error = nullptr;

  template <class T>
  T take() const {
    if (error) std::rethrow_exception(error);
    return std::move(*static_cast<T*>(value.get()));
  }
};

/// Called exactly once, on any thread, with no lock held. It must not throw.
using Completion = std::function<void(Outcome)>;

template <class T>
std::pair<std::future<T>, Completion> make_future() {
  auto promise = std::make_shared<std::promise<T>>();
  std::future<T> future = promise->get_future();
  return {std::move(future), [promise](const Outcome& outcome) {
            outcome.error ? promise->set_exception(outcome.error) : promise->set_value(outcome.take<T>());
          }};
}

}  // namespace detail
}  // namespace whimbrel
