#include "base/threads/compute.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>

#include "base/fail.h"
#include "base/memory/arena.h"
#include "base/once.h"
#include "base/threads/denormals.h"
#include "base/threads/loop_meter.h"
#include "base/threads/thread_pool.h"

namespace whimbrel {
namespace {

thread_local bool in_parallel_loop = false;

// The tasks that one thread starts on. Others steal from its front too, by the same counter.
struct alignas(kAlignment) TaskRange {
  int64_t next;
  int64_t end;

  // -1 if none is left.
  int64_t claim() {
    const std::atomic_ref counter(next);
    if (counter.load(std::memory_order_relaxed) >= end) return -1;
    const int64_t index = counter.fetch_add(1, std::memory_order_relaxed);
    return index < end ? index : -1;
  }
};

// Up to this many threads, a loop's ranges lie on the stack and cost no allocation.
constexpr int kStackRanges = 192;

}  // namespace

void check_load_stop(const StopSource* stop) {
  if (stop != nullptr && stop->stop_requested())
    fail(ErrorCode::Cancelled, "the load was cancelled: {}", stop->reason());
}

ScratchBytes::ScratchBytes(Arena& arena, size_t count, size_t element_size) {
  if (__builtin_mul_overflow(count, element_size, &bytes_)) {
    fail(ErrorCode::LimitExceeded, "scratch space for {} elements is more than memory can address", count);
  }
  data_ = arena.allocate(bytes_);
  arena_ = &arena;
}

ScratchBytes& ScratchBytes::operator=(ScratchBytes&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  std::swap(arena_, other.arena_);
  return *this;
}

ScratchBytes::~ScratchBytes() {
  if (arena_ != nullptr) arena_->deallocate(data_, bytes_);
}

Compute::Compute(int threads) : Compute(threads, std::make_shared<Arena>(), nullptr) {}

Compute::Compute(int threads, std::shared_ptr<Arena> arena, const StopSource* stop, ThreadPool* pool)
    : threads_(std::clamp(threads, 1, kMaxThreads)),
      arena_(std::move(arena)),
      stop_(stop),
      pool_(pool != nullptr ? pool : &ThreadPool::shared()) {}

Compute Compute::serial() const { return {1, arena_, stop_, pool_}; }

void Compute::throw_cancelled() const { fail(ErrorCode::Cancelled, "the run was cancelled: {}", stop_->reason()); }

const Compute& Compute::single() {
  return once([] { return Compute(); });
}

void Compute::parallel_for(int64_t count, FunctionRef<void(int64_t, int)> body) const {
  if (threads_ == 1 || count <= 1 || in_parallel_loop) return run_serially(count, body);
  meter_ != nullptr ? run_measured(count, body) : run_on_pool(count, body);
}

void Compute::run_serially(int64_t count, FunctionRef<void(int64_t, int)> body) const {
  for (int64_t index = 0; index < count; ++index) {
    if (index > 0) check_stop();
    body(index, 0);
  }
}

void Compute::run_measured(int64_t count, FunctionRef<void(int64_t, int)> body) const {
  const auto start = std::chrono::steady_clock::now();
  if (runs_serially_) {
    // As one task of an outer loop, so that loops inside the body count as nested, as they do on the pool.
    run_on_pool(1, [&](int64_t, int) { run_serially(count, body); });
  } else {
    std::array<bool, kMaxThreads> is_counted{};
    run_on_pool(count, [&](int64_t index, int worker) {
      if (!std::exchange(is_counted[worker], true)) meter_->add_this_thread();
      body(index, worker);
    });
  }
  meter_->add_loop(count, std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
}

void Compute::run_on_pool(int64_t count, FunctionRef<void(int64_t, int)> body) const {
  const int threads = static_cast<int>(std::min<int64_t>(threads_, count));
  std::array<TaskRange, kStackRanges> on_stack;
  const Scratch<TaskRange> in_arena = threads > kStackRanges ? scratch<TaskRange>(threads) : Scratch<TaskRange>();
  TaskRange* ranges = threads > kStackRanges ? in_arena.data() : on_stack.data();
  const auto start = [&](int worker) { return count / threads * worker + std::min<int64_t>(worker, count % threads); };
  for (int worker = 0; worker < threads; ++worker) ranges[worker] = {start(worker), start(worker + 1)};

  // Set once a thread has found every range empty, or a task has failed. It spares the others their search.
  alignas(kAlignment) std::atomic<bool> is_over{false};
  std::atomic<bool> has_failed{false};
  std::exception_ptr error;
  pool_->run(threads, [&, denormals = denormals_wanted()](int worker) {
    const DenormalScope scope(denormals);
    in_parallel_loop = true;
    // Neighbours steal in opposite directions, so that they do not queue for the same ranges.
    const int direction = worker % 2 == 0 ? 1 : threads - 1;
    try {
      for (int turn = 0; turn < threads && !is_over.load(std::memory_order_relaxed); ++turn) {
        TaskRange& range = ranges[(worker + turn * direction) % threads];
        for (int64_t index = range.claim(); index >= 0; index = range.claim()) {
          check_stop();
          body(index, worker);
          if (is_over.load(std::memory_order_relaxed)) break;
        }
      }
    } catch (...) {
      if (!has_failed.exchange(true)) error = std::current_exception();
    }
    if (!is_over.load(std::memory_order_relaxed)) is_over.store(true, std::memory_order_relaxed);
    in_parallel_loop = false;
  });
  if (error) std::rethrow_exception(error);
}

void Compute::parallel_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t, int)> body) const {
  if (count <= 0) return;
  if (count <= grain) return body(0, count, 0);
  // Several ranges a thread even out the load, and a bound on their length keeps cancellation prompt.
  constexpr int64_t kRangesPerThread = 4;
  constexpr int64_t kMostGrains = 64;
  grain = std::max<int64_t>(grain, 1);
  const int64_t grains = (count - 1) / grain + 1;
  const int64_t step = grain * std::clamp<int64_t>(grains / (threads_ * kRangesPerThread), 1, kMostGrains);
  parallel_for((count - 1) / step + 1,
               [&](int64_t index, int worker) { body(index * step, std::min(count, (index + 1) * step), worker); });
}

}  // namespace whimbrel
