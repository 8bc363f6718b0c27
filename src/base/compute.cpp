#include "base/compute.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/arena.h"
#include "base/denormals.h"
#include "base/fail.h"
#include "base/thread_pool.h"

namespace whimbrel {
namespace {

thread_local bool in_parallel_loop = false;

struct alignas(kAlignment) Slice {
  std::atomic<int64_t> next;
  int64_t end;
};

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

void Compute::parallel_for(int64_t count, FunctionRef<void(int64_t, int)> body) const {
  if (threads_ > 1 && count > 1 && !in_parallel_loop) {
    share_out(count, static_cast<int>(std::min<int64_t>(threads_, count)), body);
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    if (index > 0) check_stop();
    body(index, 0);
  }
}

void Compute::share_out(int64_t count, int threads, FunctionRef<void(int64_t, int)> body) const {
  const Scratch<Slice> slices = scratch<Slice>(threads);
  const auto start = [&](int worker) { return count / threads * worker + std::min<int64_t>(worker, count % threads); };
  for (int worker = 0; worker < threads; ++worker) new (&slices[worker]) Slice{{start(worker)}, start(worker + 1)};

  std::atomic<bool> failed{false};
  std::exception_ptr error;
  pool_->run(threads, [&, denormals = denormals_wanted()](int worker) {
    const DenormalScope scope(denormals);
    in_parallel_loop = true;
    try {
      for (int turn = 0; turn < threads; ++turn) {
        Slice& slice = slices[(worker + turn) % threads];
        while (slice.next.load(std::memory_order_relaxed) < slice.end && !failed.load(std::memory_order_relaxed)) {
          const int64_t index = slice.next.fetch_add(1, std::memory_order_relaxed);
          if (index >= slice.end) break;
          check_stop();
          body(index, worker);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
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
