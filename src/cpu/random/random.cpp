#include "cpu/random/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace whimbrel::cpu {
namespace {

constexpr int64_t kGrain = 2048;

}  // namespace

template <class T>
void fill_uniform(uint64_t key, T low, T high, T* out, int64_t count, const Compute& compute) {
  const T below = std::nextafter(high, low);
  const double range = double{high} - low;
  compute.parallel_ranges(count, kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t i = begin; i < end; ++i) {
      const auto value = static_cast<T>(low + range * uniform_at(key, i));
      out[i] = value == high ? below : value;
    }
  });
}

// Box and Muller's method, which gives two numbers at a time.
template <class T>
void fill_normal(uint64_t key, T mean, T deviation, T* out, int64_t count, const Compute& compute) {
  compute.parallel_ranges(count, kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t i = begin; i < end; i += 2) {
      const T radius = deviation * std::sqrt(-2 * std::log(static_cast<T>(1 - uniform_at(key, i))));
      const auto angle = static_cast<T>(2 * std::numbers::pi * uniform_at(key, i + 1));
      const T pair[] = {radius * std::cos(angle), radius * std::sin(angle)};
      out[i] = mean + pair[0];
      if (i + 1 < end) out[i + 1] = mean + pair[1];
    }
  });
}

template void fill_uniform(uint64_t, float, float, float*, int64_t, const Compute&);
template void fill_uniform(uint64_t, double, double, double*, int64_t, const Compute&);
template void fill_normal(uint64_t, float, float, float*, int64_t, const Compute&);
template void fill_normal(uint64_t, double, double, double*, int64_t, const Compute&);

}  // namespace whimbrel::cpu
