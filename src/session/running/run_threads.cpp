#include "session/running/run_threads.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "base/once.h"
#include "base/platform/per_process.h"

namespace whimbrel {
namespace {

constexpr std::chrono::milliseconds kStopCheckInterval{2};

thread_local bool is_run_thread = false;

class RunThreads {
 public:
  // False if the run was stopped before its turn, or no thread could be had.
  bool execute(FunctionRef<void()> run, const StopSource* stop) {
    Job job{run};
    std::unique_lock lock(mutex_);
    if (queue_.size() >= idle_ && started_ < most_ && !start_thread() && started_ == 0) return false;
    queue_.push_back(&job);
    work_.notify_one();

    const auto is_done = [&] { return job.done; };
    while (stop != nullptr && !job.finished.wait_for(lock, kStopCheckInterval, is_done)) {
      lock.unlock();
      const bool stopped = stop->stop_requested();
      lock.lock();
      if (stopped && std::erase(queue_, &job) > 0) return false;
    }
    job.finished.wait(lock, is_done);
    if (job.error) std::rethrow_exception(job.error);
    return true;
  }

 private:
  struct Job {
    FunctionRef<void()> run;
    std::condition_variable finished = {};
    bool done = false;
    std::exception_ptr error = nullptr;
  };

  bool start_thread() {
    try {
      std::thread(&RunThreads::serve, this).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++started_;
    ++idle_;
    return true;
  }

  [[noreturn]] void serve() {
    is_run_thread = true;
    for (std::unique_lock lock(mutex_);;) {
      work_.wait(lock, [&] { return !queue_.empty(); });
      Job& job = *queue_.front();
      queue_.pop_front();
      --idle_;
      lock.unlock();
      try {
        job.run();
      } catch (...) {
        job.error = std::current_exception();
      }
      lock.lock();
      ++idle_;
      job.done = true;
      job.finished.notify_one();
    }
  }

  const int most_ = platform::usable_cores();
  std::mutex mutex_;
  std::condition_variable work_;
  std::deque<Job*> queue_;
  int started_ = 0;
  size_t idle_ = 0;
};

}  // namespace

void on_run_thread(FunctionRef<void()> run, const StopSource* stop) {
  auto& threads = once([] { return platform::PerProcess<RunThreads>(); });
  if (is_run_thread || !threads.get().execute(run, stop)) run();
}

}  // namespace whimbrel
