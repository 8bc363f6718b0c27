#pragma once

#include <memory>

#include "whimbrel/request.h"

namespace whimbrel {

// The given clock, or else the system's, whose alarms ring on one thread that starts with the first of them.
std::shared_ptr<Clock> clock_or_system(std::shared_ptr<Clock> given);

// Saturates instead of overflowing.
inline Clock::TimePoint later(Clock::TimePoint time, std::chrono::nanoseconds delay) {
  return delay > Clock::TimePoint::max() - time ? Clock::TimePoint::max() : time + delay;
}

}  // namespace whimbrel
