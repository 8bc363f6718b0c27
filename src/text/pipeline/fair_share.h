#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace whimbrel::text {

// Divides time among lanes, each of which has one run at a time. A run pauses between its nodes while another lane has
// had less time. A lane that has been idle is owed a little, so a query has the cores to itself, and lanes that are all
// busy run side by side, so none starves.
class FairShare {
 public:
  using Duration = std::chrono::steady_clock::duration;
  using Now = std::function<std::chrono::steady_clock::time_point()>;

  // The most that an idle lane is owed.
  static constexpr std::chrono::milliseconds kCredit{50};
  // Lanes that differ by less are level.
  static constexpr std::chrono::milliseconds kSlack{5};

  // `room` is how many runs have cores of their own. A lane pauses only for so many that are behind it.
  FairShare(size_t lanes, size_t room, Now now = std::chrono::steady_clock::now)
      : room_(room), now_(std::move(now)), lanes_(lanes) {}

  void start(size_t lane);
  // Charges the lane for its time so far, and tells whether another is behind it.
  bool is_ahead(size_t lane);
  // For between nodes. It waits only briefly, as the other lane may itself be waiting for something.
  void give_way(size_t lane);
  void finish(size_t lane);

 private:
  struct Lane {
    bool is_running = false;
    Duration used{};
    std::chrono::steady_clock::time_point charged_until;
  };

  void charge(Lane& lane);
  // Of the running lanes; Duration::max() if there is none.
  Duration least_used() const;
  bool leads(const Lane& lane) const;

  const size_t room_;
  const Now now_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Lane> lanes_;
};

}  // namespace whimbrel::text
