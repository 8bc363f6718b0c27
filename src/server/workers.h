#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace whimbrel::server {

/// Threads for work that would hold up an event loop. The gate bounds what waits for them.
class Workers {
 public:
  /// Handing over costs about as much as decoding or encoding this many bytes.
  static constexpr size_t kWorthHandingOver = 16 << 10;

  explicit Workers(unsigned count);
  /// Finishes the tasks that wait.
  ~Workers();

  /// Any threads may call it at once. The task must not throw.
  void post(std::function<void()> task);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace whimbrel::server
