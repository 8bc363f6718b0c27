#include "serving/clock.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/platform/per_process.h"

namespace whimbrel {
namespace {

// Where a wait goes by the calendar's clock, as on Windows and before glibc 2.30, a far time overflows and is in the
// past.
constexpr std::chrono::hours kLongestSleep{1};

class Alarms {
 public:
  uint64_t set(Clock::TimePoint when, std::function<void()> ring) {
    const std::lock_guard lock(mutex_);
    if (last_number_ == 0) std::thread(&Alarms::serve, this).detach();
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

 private:
  platform::PerProcess<Alarms> alarms_;
};

}  // namespace

Clock::~Clock() = default;

std::shared_ptr<Clock> clock_or_system(std::shared_ptr<Clock> given) {
  static const auto* const system = new std::shared_ptr<Clock>(std::make_shared<SystemClock>());
  return given ? std::move(given) : *system;
}

}  // namespace whimbrel
