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

  /// When it goes, it finishes the tasks that wait.
  explicit Workers(unsigned count);

  /// Any threads may call it at once. The task must not throw.
  void post(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace whimbrel::server
