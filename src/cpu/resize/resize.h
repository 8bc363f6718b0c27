// Resampling along the axes of a dense tensor, by tables that say where each output position reads.
#pragma once

#include <cstdint>
#include <span>

#include "base/threads/compute.h"
#include "whimbrel/shape.h"

namespace whimbrel::cpu {

// Position p of an axis is the sum over t of weights[t * size + p] * input[sources[t * size + p]].
template <class T>
struct AxisTaps {
  int64_t size = 0;
  int64_t taps = 0;  // An even number where there are weights.
  const int32_t* sources = nullptr;
  const T* weights = nullptr;  // Null for a copy, which has one tap.
  bool ascending = false;      // The sources never fall, from tap to tap or from position to position.
};

// [outer, length, inner] becomes [outer, taps.size, inner]. T is float or double.
template <class T>
void interpolate_axis(const T* in, T* out, int64_t outer, int64_t length, int64_t inner, const AxisTaps<T>& taps,
                      const Compute& compute);

// Copies the nearest elements along all axes at once. An axis without sources stays as it is.
void resize_nearest(const void* in, void* out, const Shape& in_shape, std::span<const AxisTaps<float>> axes,
                    int64_t element_size, const Compute& compute);

// Positions `first` to `last` of one line of [length, inner], on the calling thread. `out` is where position 0 goes.
// Without weights, `inner` is 1 and any four bytes pass unchanged.
void interpolate_line(const float* in, float* out, int64_t length, int64_t inner, const AxisTaps<float>& taps,
                      int64_t first, int64_t last);

}  // namespace whimbrel::cpu
