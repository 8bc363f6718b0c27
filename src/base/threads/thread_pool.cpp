#include "base/threads/thread_pool.h"

#include <memory>
#include <mutex>
#include <utility>

#include "base/once.h"
#include "base/threads/job.h"

namespace whimbrel {
namespace {

static_assert(kMaxThreads - 1 <= Job::kMostSeats);

// A caller that finds so many jobs under way works alone.
constexpr int kMostJobs = 256;

// A thread that publishes a job from inside another one already counts against the cores.
thread_local bool is_inside_job = false;

}  // namespace

// Workers are numbered from 0, and worker i takes part in a job only while i + callers < max(cores, job's threads).
// So the busy threads stay within the cores, unless a job asks for more, and no counter changes as workers join.
class ThreadPool::Workers {
 public:
  ~Workers() {
    is_closing_ = true;
    for (int i = 0; i < started_; ++i) {
      wake(i);
      workers_[i]->thread.join();
    }
    for (const std::atomic<Job*>& job : jobs_) delete job.load();
  }

  void run(int threads, const FunctionRef<void(int)>& task, bool uses_process_cpus) {
    Job* job = acquire_job();
    if (job == nullptr) return task(0);
    const bool is_nested = std::exchange(is_inside_job, true);
    const Load own{is_nested ? 0 : 1, threads - 1};
    const Load load = Load::unpack(load_.fetch_add(own.pack()) + own.pack());
    job->publish(threads, task);
    ++news_;
    start_workers(wanted_workers(load, threads), uses_process_cpus);
    wake_some(threads);
    task(0);
    job->finish(threads);
    job->release();
    is_inside_job = is_nested;
    if (load_.fetch_sub(own.pack()) == own.pack()) return;
    // One more worker may now join the other callers' jobs.
    ++news_;
    wake_some(cores_);
  }

 private:
  // What the published jobs add up to. It is packed so that one atomic addition changes both numbers.
  struct Load {
    int callers;
    int seats;

    int64_t pack() const { return int64_t{callers} << 32 | seats; }
    static Load unpack(int64_t bits) { return {static_cast<int>(bits >> 32), static_cast<int>(bits & INT32_MAX)}; }
  };

  struct alignas(kAlignment) Worker {
    std::atomic<int> is_asleep{0};
    std::thread thread;
  };

  int wanted_workers(Load load, int threads) const {
    return std::min(load.seats, std::max(cores_, threads) - load.callers);
  }

  // Null if there is no memory for one, or too many are under way.
  Job* acquire_job() {
    for (int i = 0; i < kMostJobs; ++i) {
      Job* job = jobs_[i].load();
      if (job == nullptr) {
        std::unique_ptr<Job> made(new (std::nothrow) Job);
        if (!made) return nullptr;
        if (jobs_[i].compare_exchange_strong(job, made.get())) job = made.release();
      }
      if (job->try_acquire()) return job;
    }
    return nullptr;
  }

  void start_workers(int count, bool uses_process_cpus) noexcept {
    if (count <= started_.load(std::memory_order_acquire)) return;
    const std::lock_guard lock(growth_);
    try {
      for (int i = started_; i < count; started_ = ++i) {
        workers_[i] = std::make_unique<Worker>();
        workers_[i]->thread = std::thread(&Workers::serve, this, i, uses_process_cpus);
      }
    } catch (const std::exception&) {
      // The system has no more threads to give. Results do not depend on how many there are.
    }
  }

  // Wakes up to two of the workers that the jobs have use for. Each does the same as it joins, so waking spreads as a
  // tree, and stops when the work runs out. Those beyond the CPUs are woken one at a time, and in turn.
  void wake_some(int threads) {
    if (sleepers_.load() == 0) return;
    const int wanted = std::min(wanted_workers(Load::unpack(load_.load()), threads), started_.load());
    const int with_cpu = std::min(wanted, cpus_ - 1);
    int woken = 0;
    for (int word = 0; word * 64 < with_cpu && woken < 2; ++word) {
      for (uint64_t bits = sleeping_[word].load(); bits != 0 && woken < 2; bits &= bits - 1) {
        const int index = word * 64 + std::countr_zero(bits);
        if (index < with_cpu && wake(index)) ++woken;
      }
    }
    if (woken > 0 || wanted <= with_cpu || is_extra_waking_.exchange(true)) return;
    const int extras = wanted - with_cpu;
    for (int turn = 0; turn < extras; ++turn) {
      if (wake(with_cpu + static_cast<int>(next_extra_++ % extras))) return;
    }
    is_extra_waking_ = false;
  }

  bool wake(int index) {
    std::atomic<int>& is_asleep = workers_[index]->is_asleep;
    if (is_asleep.load() == 0 || is_asleep.exchange(0) == 0) return false;
    platform::wake_all(&is_asleep);
    return true;
  }

  void serve(int index, bool uses_process_cpus) {
    is_inside_job = true;
    if (uses_process_cpus) platform::run_on_process_cpus();
    // A worker without a CPU of its own helps only with a job that is long, or whose other threads are blocked. So it
    // does not spin, does not interrupt a task when it is woken, and lets short jobs pass first.
    constexpr std::chrono::microseconds kExtraDelay{500};
    const bool is_extra = index >= cpus_ - 1;
    if (is_extra) platform::avoid_preempting();
    while (!is_closing_) {
      const uint64_t seen = news_.load();
      if (join_a_job(index)) continue;
      const bool may_spin = !is_extra && index + Load::unpack(load_.load()).callers < cpus_;
      if (may_spin && spin_until([&] { return news_.load(std::memory_order_relaxed) != seen; })) continue;
      sleep(index, seen);
      if (!is_extra || is_closing_) continue;
      std::this_thread::sleep_for(kExtraDelay);
      is_extra_waking_ = false;
    }
  }

  bool join_a_job(int index) {
    const auto has_room = [&](int threads) {
      return index + Load::unpack(load_.load()).callers < std::max(cores_, threads);
    };
    int count = 0;
    while (count < kMostJobs && jobs_[count].load() != nullptr) ++count;
    // Each worker starts its search elsewhere, which spreads them over concurrent jobs.
    for (int turn = 0; turn < count; ++turn) {
      Job& job = *jobs_[(index + turn) % count].load();
      const int threads = job.open_threads();
      if (threads == 0 || !has_room(threads)) continue;
      const int seat = job.take_seat(threads, index);
      if (seat < 0) continue;
      // The job may be a later one than was looked at. Its caller cannot leave now, so this count includes it.
      if (!has_room(threads)) {
        job.leave(seat);
        continue;
      }
      wake_some(threads);
      job.work(seat);
      return true;
    }
    return false;
  }

  // A publisher changes `news_` and then looks for sleepers. This does the reverse, so one of the two sees the other.
  void sleep(int index, uint64_t seen) {
    std::atomic<int>& is_asleep = workers_[index]->is_asleep;
    const uint64_t bit = uint64_t{1} << index % 64;
    is_asleep = 1;
    sleeping_[index / 64] |= bit;
    ++sleepers_;
    if (news_.load() != seen || is_closing_) is_asleep = 0;
    while (is_asleep.load() != 0) platform::sleep_while_equal(&is_asleep, 1);
    --sleepers_;
    sleeping_[index / 64] &= ~bit;
  }

  const int cores_ = std::min(platform::usable_cores(), kMaxThreads);
  const int cpus_ = std::max(platform::usable_cpus(), cores_);
  std::array<std::atomic<Job*>, kMostJobs> jobs_{};
  std::array<std::unique_ptr<Worker>, kMaxThreads - 1> workers_;
  std::atomic<int> started_{0};
  std::mutex growth_;
  std::atomic<bool> is_closing_{false};

  // It changes whenever an idle worker might find a job to join.
  alignas(kAlignment) std::atomic<uint64_t> news_{0};
  std::atomic<int64_t> load_{0};

  alignas(kAlignment) std::atomic<int> sleepers_{0};
  std::array<std::atomic<uint64_t>, kMaxThreads / 64> sleeping_{};
  std::atomic<bool> is_extra_waking_{false};
  std::atomic<unsigned> next_extra_{0};
};

ThreadPool::ThreadPool() = default;
ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::shared() {
  return *once([] {
    auto pool = std::make_unique<ThreadPool>();
    pool->uses_process_cpus_ = true;
    return pool;
  });
}

void ThreadPool::run(int threads, FunctionRef<void(int)> task) {
  threads > 1 ? workers_.get().run(std::min(threads, kMaxThreads), task, uses_process_cpus_) : task(0);
}

}  // namespace whimbrel
