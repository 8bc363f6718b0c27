#pragma once

#include <functional>
#include <memory>

namespace boost::asio {
class thread_pool;
}

namespace whimbrel::server {

/// Threads for work that would hold up an event loop. The gate bounds what waits for them.
class Workers {
 public:
  /// Handing over costs about as much as decoding or encoding this many bytes.
  static constexpr size_t kLeastOffloadedBytes = 16 << 10;

  explicit Workers(unsigned count);
  /// Finishes the tasks that wait.
  ~Workers();

  /// Any threads may call it at once. The task must not throw.
  void post(std::function<void()> task);

 private:
  const std::unique_ptr<boost::asio::thread_pool> pool_;
};

}  // namespace whimbrel::server
