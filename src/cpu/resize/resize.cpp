#include "cpu/resize/resize.h"

#include <algorithm>
#include <cstring>

#include "base/vectorize.h"
#include "cpu/move/walk.h"

namespace whimbrel::cpu {
namespace {

// Calls body(line, first, last) for the lines of `size` positions that the range from `begin` to `end` touches.
template <class Body>
void for_each_line(int64_t begin, int64_t end, int64_t size, const Body& body) {
  for (int64_t line = begin / size; line * size < end; ++line) {
    body(line, std::max<int64_t>(begin - line * size, 0), std::min(end - line * size, size));
  }
}

void interpolate_line(const double* in, double* out, int64_t /*length*/, int64_t inner, const AxisTaps<double>& taps,
                      int64_t first, int64_t last) {
  std::fill(out + first * inner, out + last * inner, 0);
  for (int64_t tap = 0; tap < taps.taps; ++tap) {
    const double* weights = taps.weights + tap * taps.size;
    const int32_t* sources = taps.sources + tap * taps.size;
    for (int64_t p = first; p < last && inner == 1; ++p) out[p] += weights[p] * in[sources[p]];
    for (int64_t p = first; p < last && inner > 1; ++p) {
      const double weight = weights[p];
      const double* from = in + sources[p] * inner;
      double* to = out + p * inner;
      WHIMBREL_VECTORIZE
      for (int64_t i = 0; i < inner; ++i) to[i] += weight * from[i];
    }
  }
}

void pick_line(const char* in, char* out, int64_t length, int64_t bytes, const AxisTaps<float>& taps, int64_t first,
               int64_t last) {
  if (bytes == sizeof(float) && reinterpret_cast<uintptr_t>(in) % alignof(float) == 0) {
    cpu::interpolate_line(reinterpret_cast<const float*>(in), reinterpret_cast<float*>(out), length, 1, taps, first,
                          last);
  } else if (bytes == 1) {
    std::transform(taps.sources + first, taps.sources + last, out + first, [in](int32_t source) { return in[source]; });
  } else {
    for (int64_t p = first; p < last; ++p) std::memcpy(out + p * bytes, in + taps.sources[p] * bytes, bytes);
  }
}

}  // namespace

template <class T>
void interpolate_axis(const T* in, T* out, int64_t outer, int64_t length, int64_t inner, const AxisTaps<T>& taps,
                      const Compute& compute) {
  compute.parallel_ranges(outer * taps.size, rows_per_grain(inner * taps.taps), [&](int64_t begin, int64_t end, int) {
    for_each_line(begin, end, taps.size, [&](int64_t line, int64_t first, int64_t last) {
      interpolate_line(in + line * length * inner, out + line * taps.size * inner, length, inner, taps, first, last);
    });
  });
}

template void interpolate_axis(const float*, float*, int64_t, int64_t, int64_t, const AxisTaps<float>&, const Compute&);
template void interpolate_axis(const double*, double*, int64_t, int64_t, int64_t, const AxisTaps<double>&,
                               const Compute&);

void resize_nearest(const void* in, void* out, const Shape& in_shape, std::span<const AxisTaps<float>> axes,
                    int64_t element_size, const Compute& compute) {
  // The axes after the last one that changes are copied as one piece.
  size_t rank = axes.size();
  int64_t bytes = element_size;
  while (rank > 0 && axes[rank - 1].sources == nullptr) bytes *= in_shape[--rank];
  if (rank == 0) {
    std::memcpy(out, in, bytes);
    return;
  }
  const AxisTaps<float>& taps = axes[rank - 1];
  const int64_t length = in_shape[rank - 1];
  int64_t pieces = 1;
  for (size_t axis = 0; axis < rank; ++axis) pieces *= axes[axis].size;

  compute.parallel_ranges(pieces, rows_per_grain(bytes / element_size), [&](int64_t begin, int64_t end, int) {
    // The line's position along the outer axes.
    Shape position(rank - 1);
    int64_t rest = begin / taps.size;
    for (size_t axis = rank - 1; axis-- > 0; rest /= axes[axis].size) position[axis] = rest % axes[axis].size;
    int64_t previous = -1;
    for_each_line(begin, end, taps.size, [&](int64_t line, int64_t first, int64_t last) {
      int64_t source = 0;
      for (size_t axis = 0; axis + 1 < rank; ++axis) {
        const int32_t* sources = axes[axis].sources;
        source = source * in_shape[axis] + (sources != nullptr ? sources[position[axis]] : position[axis]);
      }
      for (size_t axis = rank - 1; axis-- > 0 && ++position[axis] == axes[axis].size;) position[axis] = 0;
      char* target = static_cast<char*>(out) + line * taps.size * bytes;
      if (source == previous) {
        std::memcpy(target, target - taps.size * bytes, last * bytes);
        return;
      }
      pick_line(static_cast<const char*>(in) + source * length * bytes, target, length, bytes, taps, first, last);
      if (first == 0) previous = source;
    });
  });
}

}  // namespace whimbrel::cpu
