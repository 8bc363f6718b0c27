#include "cpu/sampling/sampler.h"

#include <algorithm>
#include <cmath>

#include "cpu/resize/cubic.h"

namespace whimbrel::cpu {

template <class T>
Sampler<T>::Sampler(const Shape& image, Interpolation interpolation, Outside outside, const Compute& compute)
    : image_(image),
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
void Sampler<T>::place(int64_t point, const T* coordinates, T factor) {
  // Infinities and NaN count as this far outside.
  constexpr T kFar = 0x1p40;
  Tap* taps = taps_.data() + point * most_taps_;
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
void Sampler<T>::read(const T* image, T* out, int64_t count) const {
  const Tap* taps = taps_.data();
  for (int64_t point = 0; point < count; ++point, taps += most_taps_) {
    const auto term = [&](int64_t i) { return taps[i].weight * image[taps[i].offset]; };
    T sum = 0;
    if (counts_[point] == 4) {
      sum = (term(0) + term(1)) + (term(2) + term(3));
    } else {
      for (int64_t i = 0; i < counts_[point]; ++i) sum += term(i);
    }
    out[point] = sum;
  }
}

template class Sampler<float>;
template class Sampler<double>;

}  // namespace whimbrel::cpu
