#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "expect_error.h"
#include "whimbrel/request.h"

// What the hosting tests use to put threads in a known order.
namespace whimbrel {

// Moves only when it is told to.
class ManualClock final : public Clock {
 public:
  TimePoint now() const override {
    const std::lock_guard lock(mutex_);
    return now_;
  }
  uint64_t set_alarm(TimePoint when, std::function<void()> ring) override {
    const std::lock_guard lock(mutex_);
    alarms_[++last_] = {when, std::move(ring)};
    changed_.notify_all();
    return last_;
  }
  void cancel(uint64_t alarm) override {
    const std::lock_guard lock(mutex_);
    alarms_.erase(alarm);
  }

  // Waits until somebody sleeps, and returns how long the earliest alarm is away.
  std::chrono::nanoseconds next_alarm() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !alarms_.empty(); });
    TimePoint earliest = TimePoint::max();
    for (const auto& alarm : alarms_) earliest = std::min(earliest, alarm.second.when);
    return earliest - now_;
  }

  void advance(std::chrono::nanoseconds step) {
    std::vector<std::function<void()>> due;
    {
      const std::lock_guard lock(mutex_);
      now_ += step;
      std::erase_if(alarms_, [&](const auto& alarm) {
        if (alarm.second.when <= now_) due.push_back(alarm.second.ring);
        return alarm.second.when <= now_;
      });
    }
    for (const auto& ring : due) ring();
  }

 private:
  struct Alarm {
    TimePoint when;
    std::function<void()> ring;
  };
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Alarm> alarms_;
  TimePoint now_;
  uint64_t last_ = 0;
};

// Hands values from thread to thread, in order.
template <class T>
class Channel {
 public:
  void put(T value) {
    const std::lock_guard lock(mutex_);
    values_.push_back(std::move(value));
    changed_.notify_all();
  }
  T take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !values_.empty(); });
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }
  bool empty() const {
    const std::lock_guard lock(mutex_);
    return values_.empty();
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> values_;
};

// Lets a callback wait until the test tells it how to end.
class Verdict {
 public:
  void pass() const { promise_->set_value(); }
  template <class Exception>
  void raise(const Exception& exception) const {
    promise_->set_exception(std::make_exception_ptr(exception));
  }
  void await() const { future_.get(); }

 private:
  std::shared_ptr<std::promise<void>> promise_ = std::make_shared<std::promise<void>>();
  std::shared_future<void> future_ = promise_->get_future().share();
};

// For a state that is sure to come, and that nothing announces.
template <class Condition>
void until(const Condition& holds) {
  while (!holds()) std::this_thread::yield();
}

template <class T>
bool is_ready(const std::future<T>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

template <class T>
void expect_failure(ErrorCode code, std::string_view words, std::future<T>& future) {
  expect_error(code, words, [&] { future.get(); });
}

}  // namespace whimbrel
