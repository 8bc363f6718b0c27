#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "base/function_ref.h"

namespace whimbrel {

class Arena;
class ThreadPool;
class LoopMeter;

// Tells a run to stop. Any of the run's threads may ask it.
class StopSource {
 public:
  virtual ~StopSource() = default;
  virtual bool stop_requested() const noexcept = 0;
  virtual const char* reason() const noexcept { return "it was asked to stop"; }
};

// Throws Cancelled if a load should stop. Null never does.
void check_load_stop(const StopSource* stop);

// Uninitialised, 64-byte aligned memory that goes back to the arena.
class ScratchBytes {
 public:
  ScratchBytes() = default;
  ScratchBytes(Arena& arena, size_t count, size_t element_size);
  ScratchBytes(ScratchBytes&& other) noexcept { *this = std::move(other); }
  ScratchBytes& operator=(ScratchBytes&& other) noexcept;
  ~ScratchBytes();

 protected:
  void* data_ = nullptr;
  size_t bytes_ = 0;

 private:
  Arena* arena_ = nullptr;
};

template <class T>
class Scratch : public ScratchBytes {
 public:
  Scratch() = default;
  Scratch(Arena& arena, size_t count) : ScratchBytes(arena, count, sizeof(T)) {}

  T* data() const { return static_cast<T*>(data_); }
  size_t size() const { return bytes_ / sizeof(T); }
  T& operator[](size_t index) const { return data()[index]; }
  std::span<T> span() const { return {data(), size()}; }
};

// What a kernel may use: threads, scratch memory, and the run's stop request. Any of the run's threads may call it.
class Compute {
 public:
  // With an arena of its own.
  explicit Compute(int threads = 1);
  // Without a pool it uses the one that the process shares.
  Compute(int threads, std::shared_ptr<Arena> arena, const StopSource* stop, ThreadPool* pool = nullptr);

  // One thread that cannot be stopped, for a caller that has no run. It is for work that needs no scratch memory.
  static const Compute& single();

  // From now on its parallel loops report to `meter`. With `runs_serially` they are still split for threads(), but the
  // calling thread runs all of their tasks.
  void measure(LoopMeter* meter, bool runs_serially) {
    meter_ = meter;
    runs_serially_ = runs_serially;
  }

  int threads() const { return threads_; }
  Arena& arena() const { return *arena_; }
  ThreadPool& pool() const { return *pool_; }

  // The same run on one thread, for a kernel that is called from inside a parallel loop.
  Compute serial() const;

  // Calls body(index, worker) once for each index below `count`. Each worker (below threads()) starts on a contiguous
  // slice of its own, the same from call to call, and then helps with the others. It throws Cancelled between indices,
  // and passes on the first exception of a body. Called from inside a body, it runs on that thread as worker 0.
  void parallel_for(int64_t count, FunctionRef<void(int64_t, int)> body) const;

  // Calls body(begin, end, worker) on ranges that cover `count`. Each starts at a multiple of `grain`, which should be
  // some microseconds of work.
  void parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t, int)> body) const;

  // Throws Cancelled if the run should stop. A long serial loop calls it now and then.
  void check_stop() const {
    if (stop_ != nullptr && stop_->stop_requested()) throw_cancelled();
  }

  // The same for a loop whose steps each handle `elements` elements in nanoseconds. It asks only now and then.
  void check_stop_at(int64_t step, int64_t elements = 1) const {
    if (elements > 1024 || (step & (elements > 1 ? 0x3ff : 0x3fff)) == 0x3ff) check_stop();
  }

  template <class T>
  Scratch<T> scratch(size_t count) const {
    return {*arena_, count};
  }

 private:
  [[noreturn]] void throw_cancelled() const;
  void run_serially(int64_t count, FunctionRef<void(int64_t, int)> body) const;
  void run_on_pool(int64_t count, FunctionRef<void(int64_t, int)> body) const;
  void run_measured(int64_t count, FunctionRef<void(int64_t, int)> body) const;

  int threads_;
  std::shared_ptr<Arena> arena_;
  const StopSource* stop_;
  ThreadPool* pool_;
  LoopMeter* meter_ = nullptr;
  bool runs_serially_ = false;
};

}  // namespace whimbrel
