#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <thread>

#include "base/function_ref.h"
#include "base/platform/process.h"
#include "base/rounding.h"

namespace whimbrel {

// Polls `done` for a short while, and says whether it came true.
template <class Predicate>
bool spin_until(Predicate done) {
  // Long enough to bridge the serial nodes between two kernels, and the gap between two calls in a loop. Waking a
  // sleeping thread takes about 50 microseconds in a virtual machine.
  constexpr std::chrono::microseconds kSpinTime{300};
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

// A place where one caller at a time publishes a task for workers to join. It outlives the tasks, so a worker may look
// at it at any time: it reads the task only once it holds a seat, and the caller does not leave while a seat is held.
class Job {
 public:
  static constexpr int kMostSeats = 1024;

  // For the caller. Only one succeeds, until that one calls release().
  bool try_acquire() { return !is_acquired_.load(std::memory_order_relaxed) && !is_acquired_.exchange(true); }
  void release() { is_acquired_.store(false, std::memory_order_release); }

  // Offers seats for the calls task(1) to task(threads - 1).
  void publish(int threads, const FunctionRef<void(int)>& task) {
    task_ = &task;
    for (int first = 0; first < threads - 1; first += kGroupSeats) {
      const int seats = std::min(kGroupSeats, threads - 1 - first);
      groups_[first / kGroupSeats].state.store((1 << seats) - 1, std::memory_order_release);
    }
    open_threads_.store(threads);
  }

  // Withdraws the free seats, and waits for the workers that hold the others.
  void finish(int threads) {
    open_threads_.store(0, std::memory_order_relaxed);
    const int groups = static_cast<int>(divide_up(threads - 1, kGroupSeats));
    for (int i = 0; i < groups; ++i) groups_[i].state.fetch_and(~kFreeSeats);
    for (int i = 0; i < groups; ++i) {
      std::atomic<int>& state = groups_[i].state;
      if (spin_until([&] { return state.load(std::memory_order_acquire) == 0; })) continue;
      for (int seen = state.fetch_or(kCallerSleeps) | kCallerSleeps; seen != kCallerSleeps; seen = state.load())
        platform::sleep_while_equal(&state, seen);
      state.store(0, std::memory_order_relaxed);
    }
  }

  // The threads that the task is for, or 0 if there is none to join.
  int open_threads() const { return open_threads_.load(); }

  // For a worker: takes a seat of a job for that many threads, or returns -1. It gets the seat `preferred` if that is
  // free, so that it works on the same part of a tensor from loop to loop.
  int take_seat(int threads, int preferred) {
    const int groups = static_cast<int>(divide_up(threads - 1, kGroupSeats));
    for (int turn = 0; turn < groups; ++turn) {
      const int group = (preferred / kGroupSeats + turn) % groups;
      std::atomic<int>& state = groups_[group].state;
      for (int seen = state.load(std::memory_order_relaxed); (seen & kFreeSeats) != 0;) {
        const int own = preferred % kGroupSeats;
        const int seat = (seen >> own & 1) != 0 ? own : std::countr_zero(static_cast<unsigned>(seen));
        if (state.compare_exchange_weak(seen, seen - (1 << seat) + kOneWorker)) return group * kGroupSeats + seat;
      }
    }
    return -1;
  }

  // Runs the task in that seat, and gives the seat up.
  void work(int seat) {
    (*task_)(seat + 1);
    if (open_threads_.load(std::memory_order_relaxed) != 0) open_threads_.store(0, std::memory_order_relaxed);
    leave(seat);
  }

  // Gives a seat up. It is not offered again.
  void leave(int seat) {
    std::atomic<int>& state = groups_[seat / kGroupSeats].state;
    if (state.fetch_sub(kOneWorker) == kOneWorker + kCallerSleeps) platform::wake_all(&state);
  }

 private:
  // Seats come in groups with a cache line each, so that few workers contend for one. A group's state has a bit for
  // each free seat, then the count of its workers, then a flag.
  static constexpr int kGroupSeats = 16;
  static constexpr int kFreeSeats = (1 << kGroupSeats) - 1;
  static constexpr int kOneWorker = 1 << kGroupSeats;
  static constexpr int kCallerSleeps = 1 << 30;

  struct alignas(kAlignment) Group {
    std::atomic<int> state{0};
  };

  std::atomic<bool> is_acquired_{false};
  std::atomic<int> open_threads_{0};
  const FunctionRef<void(int)>* task_ = nullptr;
  std::array<Group, kMostSeats / kGroupSeats> groups_;
};

}  // namespace whimbrel
