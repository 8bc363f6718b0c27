#pragma once

#include <atomic>
#include <thread>

#include "base/platform/process.h"
#include "base/threads/compute.h"
#include "whimbrel/options.h"

namespace whimbrel {

// All the ways in which a run's options can stop it. It is made on the caller's thread.
class StopRequest final : public StopSource {
 public:
  static constexpr std::chrono::milliseconds kPollInterval{50};

  explicit StopRequest(const RunOptions& options) : options_(options) {}

  // Null where nothing can stop the run.
  const StopSource* if_possible() const {
    return options_.stop_token.stop_possible() || options_.deadline || options_.interrupted ? this : nullptr;
  }

  bool stop_requested() const noexcept override {
    if (options_.interrupted && std::this_thread::get_id() == caller_) poll();
    return interrupted_.load(std::memory_order_relaxed) || options_.stop_token.stop_requested() || is_late();
  }

  const char* reason() const noexcept override {
    if (interrupted_) return "it was interrupted";
    return options_.stop_token.stop_requested() ? StopSource::reason() : "its deadline has passed";
  }

 private:
  bool is_late() const { return options_.deadline && std::chrono::steady_clock::now() >= *options_.deadline; }

  void poll() const {
    const int64_t now = platform::coarse_milliseconds();
    if (interrupted_ || now - last_poll_ < kPollInterval.count()) return;
    last_poll_ = now;
    if (options_.interrupted()) interrupted_ = true;
  }

  const RunOptions& options_;
  const std::thread::id caller_ = std::this_thread::get_id();
  mutable int64_t last_poll_ = platform::coarse_milliseconds();
  mutable std::atomic<bool> interrupted_{false};
};

}  // namespace whimbrel
