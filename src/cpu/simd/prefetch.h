#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/simd/target.h"

WHIMBREL_SIMD_BEGIN

// Fetches a range into L2 behind the rounds of a kernel's inner loop. Where a line a round is too slow, it takes
// kStreams parts of the range side by side, as memory serves several streams faster than one. With still fewer rounds
// it fetches the start of each part, and the CPU follows on from there.
template <int kStreams>
class Prefetcher {
 public:
  Prefetcher() = default;

  WHIMBREL_INLINE Prefetcher(int64_t bytes, int64_t rounds) : gap_(bytes > rounds * kLineBytes ? bytes / kStreams : 0) {
    const int64_t stream_bytes = gap_ != 0 ? static_cast<int64_t>(gap_) : bytes;
    step_ = std::min((stream_bytes + rounds - 1) / std::max<int64_t>(rounds, 1), kLineBytes);
  }

  // The address is a number because the range may lie outside any object.
  WHIMBREL_INLINE void aim(uintptr_t address) { next_ = address; }

  WHIMBREL_INLINE void fetch() {
    fetch_line(next_);
    if (__builtin_expect(gap_ != 0, 0)) {
      WHIMBREL_UNROLL
      for (int i = 1; i < kStreams; ++i) fetch_line(next_ + i * gap_);
    }
    next_ += step_;
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  static WHIMBREL_INLINE void fetch_line(uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  }

  uintptr_t next_;
  uintptr_t gap_;
  uintptr_t step_;
};

WHIMBREL_SIMD_END
