#pragma once

#include <cstdint>

#include "base/threads/compute.h"
#include "whimbrel/shape.h"

namespace whimbrel::cpu {

enum class Interpolation : uint8_t { Linear, Nearest, Cubic };

// What lies outside an image. Reflection is about the outer edges of the border pixels, or about their centres.
enum class Outside : uint8_t { Zeros, Border, ReflectEdges, ReflectCentres };

// Reads images of one shape at a few points between their pixels. The weights are worked out once for all channels.
// T is float or double.
template <class T>
class Sampler {
 public:
  static constexpr int64_t kPoints = 64;

  // The image is not empty.
  Sampler(const Shape& image, Interpolation interpolation, Outside outside, const Compute& compute);

  // Sets a point below kPoints, from a coordinate in pixels for each axis. Its value is multiplied by `factor`.
  void place(int64_t point, const T* coordinates, T factor = 1);

  // The values at the first `count` points, for each of several adjacent images.
  void read(const T* images, int64_t channels, T* out, int64_t out_stride, int64_t count) const;

 private:
  struct Tap {
    int64_t offset;
    T weight;
  };

  // The common case of linear interpolation. False near the border and beyond it.
  bool place_inside_plane(Tap* taps, T y, T x, T factor) const;
  template <int kImages>
  void read_together(const T* images, T* out, int64_t out_stride, int64_t count) const;
  // Negative for a zero.
  int64_t pixel(int64_t index, int64_t size) const;

  Shape image_;
  int64_t pixels_;
  Outside outside_;
  int64_t width_;
  int64_t most_taps_;
  Scratch<Tap> taps_;
  int64_t counts_[kPoints] = {};
};

}  // namespace whimbrel::cpu
