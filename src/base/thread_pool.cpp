#include "base/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "base/once.h"
#include "base/platform/process.h"
#include "whimbrel/shape.h"

namespace whimbrel {
namespace {

// Long enough to bridge the serial nodes between two kernels, and the gap between two calls in a loop. Waking a
// sleeping thread takes about 50 microseconds in a virtual machine.
constexpr std::chrono::microseconds kSpinTime{300};

template <class Predicate>
bool spin_until(Predicate done) {
  if (done()) return true;
  const auto start = std::chrono::steady_clock::now();
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      platform::cpu_relax();
    }
    // With more busy threads than cores, the one that we wait for may need this core.
    if (std::chrono::steady_clock::now() - start > kSpinTime / 8) std::this_thread::yield();
  } while (std::chrono::steady_clock::now() - start < kSpinTime);
  return false;
}

// Idle -> Reserved -> Offered -> Running -> Done -> Idle. The caller that reserves a worker makes every step but the
// two into Running and Done, and may take an offer back.
enum class Phase : int { Idle, Reserved, Offered, Running, Done, Retired };

class alignas(64) Worker {
 public:
  bool offer(const FunctionRef<void(int)>& task, int index) {
    if (phase_.load(std::memory_order_relaxed) != Phase::Idle || !advance(Phase::Idle, Phase::Reserved)) return false;
    task_ = &task;
    index_ = index;
    announce(Phase::Offered);
    return true;
  }

  void dismiss() {
    if (advance(Phase::Offered, Phase::Idle)) return;
    await(Phase::Done);
    phase_.store(Phase::Idle, std::memory_order_release);
  }

  void start() { thread_ = std::thread(&Worker::serve, this); }

  void retire() {
    announce(Phase::Retired);
    thread_.join();
  }

 private:
  void serve() {
    while (phase_.load() != Phase::Retired) {
      await(Phase::Offered);
      if (!advance(Phase::Offered, Phase::Running)) continue;
      (*task_)(index_);
      announce(Phase::Done);
    }
  }

  bool advance(Phase from, Phase to) { return phase_.compare_exchange_strong(from, to); }

  void announce(Phase phase) {
    phase_.store(phase);
    if (sleepers_.load() > 0) platform::wake_all(&phase_);
  }

  // Returns at `wanted`. For Offered it may also return for a retirement, or for an offer that has been taken back.
  void await(Phase wanted) {
    if (spin_until([&] { return phase_.load(std::memory_order_acquire) == wanted; })) return;
    sleepers_.fetch_add(1);
    for (Phase seen = phase_.load(); seen != wanted && seen != Phase::Retired; seen = phase_.load()) {
      platform::sleep_while_equal(&phase_, static_cast<int>(seen));
      // A worker that woke too late for one offer spins for the next, or it would miss every short one.
      if (wanted == Phase::Offered) break;
    }
    sleepers_.fetch_sub(1);
  }

  std::atomic<Phase> phase_{Phase::Idle};
  std::atomic<int> sleepers_{0};
  const FunctionRef<void(int)>* task_ = nullptr;
  int index_ = 0;
  std::thread thread_;
};

}  // namespace

class ThreadPool::Crew {
 public:
  ~Crew() {
    for (int i = 0; i < size_; ++i) workers_[i]->retire();
  }

  void run(int threads, const FunctionRef<void(int)>& task) {
    detail::InlineVector<Worker*, 64> team(threads - 1);
    int hired = 0;
    // Concurrent callers share the cores, and only a call that asks for more gets more.
    const int most = std::max(threads, cores_) - 1;
    for (int i = 0; hired < threads - 1 && (i < size_.load(std::memory_order_acquire) || (i < most && start(i))); ++i) {
      if (workers_[i]->offer(task, hired + 1)) team[hired++] = workers_[i].get();
    }
    task(0);
    for (int i = 0; i < hired; ++i) team[i]->dismiss();
  }

 private:
  bool start(int index) noexcept {
    const std::lock_guard lock(growth_);
    if (index < size_) return true;
    try {
      workers_[index] = std::make_unique<Worker>();
      workers_[index]->start();
    } catch (const std::exception&) {
      return false;  // The system has no more threads to give. Results do not depend on how many there are.
    }
    ++size_;
    return true;
  }

  const int cores_ = std::min(platform::usable_cores(), kMaxThreads);
  std::array<std::unique_ptr<Worker>, kMaxThreads - 1> workers_;
  std::atomic<int> size_{0};
  std::mutex growth_;
};

ThreadPool::ThreadPool() = default;
ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::shared() {
  return once([] { return ThreadPool(); });
}

void ThreadPool::run(int threads, FunctionRef<void(int)> task) {
  crew_.get().run(std::clamp(threads, 1, kMaxThreads), task);
}

}  // namespace whimbrel
