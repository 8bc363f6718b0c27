// Counter-based random numbers: each depends only on the key and its position, and so not on the threads.
#pragma once

#include <cstdint>

#include "base/mix.h"
#include "base/threads/compute.h"

namespace whimbrel::cpu {

// In [0, 1).
inline double uniform_at(uint64_t key, int64_t position) {
  return static_cast<double>(static_cast<int64_t>(mix(key, position) >> 11)) * 0x1p-53;
}

// These are for float and double. The first stays below `high`, where that is above `low`.
template <class T>
void fill_uniform(uint64_t key, T low, T high, T* out, int64_t count, const Compute& compute);
template <class T>
void fill_normal(uint64_t key, T mean, T deviation, T* out, int64_t count, const Compute& compute);

}  // namespace whimbrel::cpu
