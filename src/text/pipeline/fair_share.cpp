#include "text/pipeline/fair_share.h"

#include <algorithm>
#include <utility>

namespace whimbrel::text {

void FairShare::charge(Lane& lane) {
  const auto now = now_();
  lane.used += now - std::exchange(lane.charged_until, now);
}

FairShare::Duration FairShare::least_used() const {
  Duration least = Duration::max();
  for (const Lane& lane : lanes_) least = lane.is_running ? std::min(least, lane.used) : least;
  return least;
}

bool FairShare::leads(const Lane& lane) const {
  const auto is_behind = [&](const Lane& other) { return other.is_running && other.used < lane.used - kSlack; };
  return std::count_if(lanes_.begin(), lanes_.end(), is_behind) >= room_;
}

// Time that a lane has had, or missed, while it did not compete is forgotten.
void FairShare::start(size_t index) {
  const std::lock_guard lock(mutex_);
  Lane& lane = lanes_[index];
  if (const Duration least = least_used(); least != Duration::max()) {
    const Duration idle = now_() - lane.charged_until;
    lane.used = std::max(std::min(lane.used, least + kCredit) - std::min<Duration>(idle, 2 * kCredit), least - kCredit);
  }
  lane.is_running = true;
  lane.charged_until = now_();
}

bool FairShare::is_ahead(size_t index) {
  const std::lock_guard lock(mutex_);
  charge(lanes_[index]);
  changed_.notify_all();
  return leads(lanes_[index]);
}

void FairShare::give_way(size_t index) {
  if (!is_ahead(index)) return;
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kCredit, [&] { return !leads(lanes_[index]); });
  lanes_[index].charged_until = now_();
}

void FairShare::finish(size_t index) {
  const std::lock_guard lock(mutex_);
  charge(lanes_[index]);
  lanes_[index].is_running = false;
  changed_.notify_all();
}

}  // namespace whimbrel::text
