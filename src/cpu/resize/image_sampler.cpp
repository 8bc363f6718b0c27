#include "cpu/resize/image_sampler.h"

#include <algorithm>
#include <cmath>

#include "cpu/resize/cubic.h"

namespace whimbrel::cpu {

template <class T>
Sampler<T>::Sampler(const Shape& image, Interpolation interpolation, Outside outside, const Compute& compute)
    : image_(image),
      pixels_(element_count(image)),
      outside_(outside),
      width_(interpolation == Interpolation::Nearest  ? 1
             : interpolation == Interpolation::Linear ? 2
                                                      : 4),
      most_taps_(element_count(Shape(image.size(), width_))),
      taps_(compute.scratch<Tap>(element_count({kPoints, most_taps_}))) {}

template <class T>
int64_t Sampler<T>::pixel(int64_t index, int64_t size) const {
  if (index >= 0 && index < size) return index;
  if (outside_ == Outside::Zeros) return -1;
  if (outside_ == Outside::Border || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t repeats = outside_ == Outside::ReflectEdges ? 1 : 0;
  const int64_t period = 2 * (size - 1 + repeats);
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - repeats - phase;
}

template <class T>
bool Sampler<T>::place_inside_plane(Tap* taps, T y, T x, T factor) const {
  const int64_t width = image_[1];
  if (!(y >= 0 && x >= 0 && y < static_cast<double>(image_[0] - 1) && x < static_cast<double>(width - 1))) return false;
  const auto row = static_cast<int64_t>(y);
  const auto column = static_cast<int64_t>(x);
  const T lower = (y - static_cast<T>(row)) * factor;
  const T upper = factor - lower;
  const T right = x - static_cast<T>(column);
  const int64_t offset = row * width + column;
  taps[0] = {offset, upper * (1 - right)};
  taps[1] = {offset + 1, upper * right};
  taps[2] = {offset + width, lower * (1 - right)};
  taps[3] = {offset + width + 1, lower * right};
  return true;
}

template <class T>
void Sampler<T>::place(int64_t point, const T* coordinates, T factor) {
  // Infinities and NaN count as this far outside.
  constexpr T kFar = 0x1p40;
  Tap* taps = taps_.data() + point * most_taps_;
  if (image_.size() == 2 && width_ == 2 && place_inside_plane(taps, coordinates[0], coordinates[1], factor)) {
    counts_[point] = 4;
    return;
  }
  taps[0] = {0, factor};
  int64_t count = 1;
  for (size_t axis = 0; axis < image_.size(); ++axis) {
    const T x = coordinates[axis] > -kFar ? std::min(coordinates[axis], kFar) : -kFar;
    auto first = static_cast<int64_t>(width_ == 1 ? std::nearbyint(x) : x);
    if (width_ > 1 && static_cast<T>(first) > x) --first;
    const T fraction = x - static_cast<T>(first);

    Tap line[4];
    int64_t inside = 0;
    for (int64_t step = width_ == 4 ? -1 : 0; step <= width_ / 2; ++step) {
      const int64_t index = pixel(first + step, image_[axis]);
      if (index < 0) continue;
      const T distance = std::abs(fraction - static_cast<T>(step));
      line[inside++] = {index, width_ == 1 ? 1 : width_ == 2 ? 1 - distance : cubic_weight<T>(distance, -0.75)};
    }
    // From the back, so that each tap is read before its place is taken.
    for (int64_t i = count; i-- > 0;) {
      const Tap tap = taps[i];
      for (int64_t k = 0; k < inside; ++k)
        taps[i * inside + k] = {tap.offset * image_[axis] + line[k].offset, tap.weight * line[k].weight};
    }
    count *= inside;
  }
  counts_[point] = count;
}

template <class T>
template <int kImages>
void Sampler<T>::read_together(const T* images, T* out, int64_t out_stride, int64_t count) const {
  const Tap* taps = taps_.data();
  for (int64_t point = 0; point < count; ++point, taps += most_taps_) {
    T sums[kImages] = {};
    for (int64_t i = 0; i < counts_[point]; ++i) {
#pragma GCC unroll 8
      for (int k = 0; k < kImages; ++k) sums[k] += taps[i].weight * images[k * pixels_ + taps[i].offset];
    }
#pragma GCC unroll 8
    for (int k = 0; k < kImages; ++k) out[k * out_stride + point] = sums[k];
  }
}

template <class T>
void Sampler<T>::read(const T* images, int64_t channels, T* out, int64_t out_stride, int64_t count) const {
  for (int64_t done = 0; done < channels;) {
    const int64_t together = channels - done >= 8 ? 8 : channels - done >= 3 ? 3 : 1;
    const auto function = together == 8   ? &Sampler::read_together<8>
                          : together == 3 ? &Sampler::read_together<3>
                                          : &Sampler::read_together<1>;
    (this->*function)(images + done * pixels_, out + done * out_stride, out_stride, count);
    done += together;
  }
}

template class Sampler<float>;
template class Sampler<double>;

}  // namespace whimbrel::cpu
