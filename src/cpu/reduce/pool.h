#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/threads/compute.h"
#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

// How a pooling window moves along one axis.
struct PoolAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  // Those of a window's taps that lie in the input, and the number that lie in it or its padding.
  struct Taps {
    int64_t first;
    int64_t count;
    int64_t padded_count;
  };

  Taps taps(int64_t position) const {
    const int64_t start = position * stride - pad_begin;
    const auto before = [&](int64_t limit) {
      return std::clamp<int64_t>(dilation == 1 ? limit - start : (limit - start + dilation - 1) / dilation, 0, kernel);
    };
    const int64_t skipped = before(0);
    const int64_t count = before(input) - skipped;
    return {count > 0 ? start + skipped * dilation : 0, count, before(input + pad_end)};
  }
};

// Outermost first. Fewer than three axes are the last ones.
using PoolAxes = std::array<PoolAxis, 3>;

// Max keeps a NaN. A window that holds only padding gives the lowest float for Max and 0 for the averages.
enum class PoolKind : uint8_t { Max, Average, AverageWithPadding };

// Pools [samples, depth, height, width, channels].
void pool_channels_last(PoolKind kind, const PoolAxes& axes, const float* in, float* out, int64_t samples,
                        int64_t channels, const Compute& compute);

// The same for any type that C++ has, and for Max alone on integers. It takes one axis at a time, with vectors along
// the pixels, so it suits few channels. Every window must have a tap in the input.
void pool_by_axes(PoolKind kind, const PoolAxes& axes, ElementType type, const void* in, void* out, int64_t samples,
                  int64_t channels, const Compute& compute);

// The same as pool_channels_last for the largest of one-byte codes.
void max_pool_codes(const PoolAxes& axes, const void* in, void* out, bool is_signed, int64_t samples, int64_t channels,
                    const Compute& compute);

}  // namespace whimbrel::cpu
