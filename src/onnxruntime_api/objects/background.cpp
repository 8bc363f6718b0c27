#include "onnxruntime_api/objects/background.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace whimbrel::ort {
namespace {

struct Background {
  std::mutex mutex;
  std::deque<std::function<void()>> waiting;
  unsigned threads = 0;

  void work() {
    std::unique_lock lock(mutex);
    while (!waiting.empty()) {
      std::function<void()> task = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
    }
    --threads;
  }
};

}  // namespace

void run_in_background(std::function<void()> task) {
  static auto& background = *new Background;
  const std::lock_guard lock(background.mutex);
  // The thread comes first, so that no task is left waiting if it cannot be started.
  if (background.threads < std::max(std::thread::hardware_concurrency(), 2U)) {
    std::thread(&Background::work, &background).detach();
    ++background.threads;
  }
  background.waiting.push_back(std::move(task));
}

}  // namespace whimbrel::ort
