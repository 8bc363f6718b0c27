#include "serving/clock.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/once.h"
#include "base/platform/per_process.h"
#include "serving/threads.h"

namespace whimbrel {
namespace {

// Where a wait goes by the calendar's clock, as on Windows and before glibc 2.30, a far time overflows and is in the
// past.
constexpr std::chrono::hours kLongestSleep{1};

class Alarms {
 public:
  void start() {
    const std::lock_guard lock(mutex_);
    if (!is_started_) start_thread_for("the clock", [this] { serve(); }).detach();
    is_started_ = true;
  }

  uint64_t set(Clock::TimePoint when, std::function<void()> ring) {
    const std::lock_guard lock(mutex_);
    const uint64_t number = ++last_number_;
    times_[number] = when;
    pending_[{when, number}] = std::move(ring);
    // Most alarms are cancelled long before they are due, and need not wake the thread.
    if (when < sleeping_until_) changed_.notify_one();
    return number;
  }

  void cancel(uint64_t number) {
    const std::lock_guard lock(mutex_);
    if (const auto time = times_.extract(number)) pending_.erase({time.mapped(), number});
  }

 private:
  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex_);;) {
      sleeping_until_ = std::min(pending_.empty() ? Clock::TimePoint::max() : pending_.begin()->first.first,
                                 std::chrono::steady_clock::now() + kLongestSleep);
      if (sleeping_until_ > std::chrono::steady_clock::now()) {
        changed_.wait_until(lock, Clock::TimePoint(sleeping_until_));
        continue;
      }
      auto due = pending_.extract(pending_.begin());
      times_.erase(due.key().second);
      lock.unlock();
      std::exchange(due.mapped(), nullptr)();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<Clock::TimePoint, uint64_t>, std::function<void()>> pending_;
  std::unordered_map<uint64_t, Clock::TimePoint> times_;
  bool is_started_ = false;
  uint64_t last_number_ = 0;
  Clock::TimePoint sleeping_until_ = Clock::TimePoint::max();
};

class SystemClock final : public Clock {
 public:
  TimePoint now() const override { return std::chrono::steady_clock::now(); }
  uint64_t set_alarm(TimePoint when, std::function<void()> ring) override {
    return alarms_.get().set(when, std::move(ring));
  }
  void cancel(uint64_t alarm) override { alarms_.get().cancel(alarm); }
  void start() { alarms_.get().start(); }

 private:
  platform::PerProcess<Alarms> alarms_;
};

}  // namespace

Clock::~Clock() = default;

std::shared_ptr<Clock> clock_or_system(std::shared_ptr<Clock> given) {
  if (given) return given;
  const auto& system = once([] { return std::make_shared<SystemClock>(); });
  // Now, while a lack of threads can still be reported to a caller.
  system->start();
  return system;
}

}  // namespace whimbrel
