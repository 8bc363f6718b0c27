#include "server/workers.h"

#include <utility>

namespace whimbrel::server {

Workers::Workers(unsigned count) {
  while (threads_.size() < count) threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Workers::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Workers::work(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    changed_.wait(lock, stop, [&] { return !tasks_.empty(); });
    if (tasks_.empty()) return;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
  }
}

}  // namespace whimbrel::server
