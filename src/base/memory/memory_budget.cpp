#include "base/memory/memory_budget.h"

#include "base/fail.h"
#include "base/once.h"
#include "base/platform/memory.h"

namespace whimbrel {

MemoryBudget& MemoryBudget::of_process() {
  return once([] { return MemoryBudget(platform::available_memory()); });
}

void MemoryBudget::Share::grow_to(size_t bytes) {
  const size_t more = bytes - bytes_;
  size_t taken = budget_.taken_.load();
  do {
    if (more > budget_.total_ || taken > budget_.total_ - more) {
      fail(ErrorCode::LimitExceeded,
           "{} bytes, on top of {} that weights and other runs hold, would pass the {} that the process may use", bytes,
           taken - bytes_, budget_.total_);
    }
  } while (!budget_.taken_.compare_exchange_weak(taken, taken + more));
  bytes_ = bytes;
}

void MemoryBudget::Share::resize(size_t bytes) noexcept {
  if (bytes != bytes_) budget_.taken_ += bytes - bytes_;
  bytes_ = bytes;
}

}  // namespace whimbrel
