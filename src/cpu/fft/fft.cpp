// Stockham's mixed-radix algorithm, with a signal in each lane of a vector. A length with a large prime factor becomes
// a convolution of a power-of-two length (Bluestein).
#include "cpu/fft/fft.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "cpu/move/walk.h"
#include "whimbrel/shape.h"

namespace whimbrel::cpu {
namespace {

// A step costs as much as its radix, and beyond this one the convolution is cheaper.
constexpr int64_t kLargestRadix = 31;
constexpr int64_t kStopMask = 0xFFFF;

template <class T>
struct Complex {
  T re;
  T im;

  Complex operator+(const Complex& other) const { return {re + other.re, im + other.im}; }
  Complex operator-(const Complex& other) const { return {re - other.re, im - other.im}; }
  template <class Factor>
  Complex operator*(const Complex<Factor>& other) const {
    return {re * other.re - im * other.im, re * other.im + im * other.re};
  }
  Complex conjugate() const { return {re, -im}; }
};

template <class T>
struct Lanes {
  using Vector __attribute__((vector_size(16))) = T;
  static constexpr int64_t kCount = 16 / sizeof(T);
};

// e^(-2 pi i k / n), exact at the quarter turns.
template <class T>
Complex<T> root(int64_t k, int64_t n) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * k % n) / static_cast<double>(n);
  Complex<T> value{static_cast<T>(std::cos(angle)), static_cast<T>(-std::sin(angle))};
  for (int64_t quarter = 4 * k / n; quarter > 0; --quarter) value = {value.im, -value.re};
  return value;
}

// Empty for 1, and where a prime factor is too large.
Shape radices_of(int64_t length) {
  Shape radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix)
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  return length == 1 ? radices : Shape();
}

template <class T>
class Plan {
 public:
  using Sample = Complex<typename Lanes<T>::Vector>;

  Plan(int64_t length, const Compute& compute)
      : length_(length), size_(length), radices_(radices_of(length)), compute_(compute) {
    if (radices_.empty() && length > 1) {
      size_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
      radices_ = radices_of(size_);
    }
    roots_ = compute.scratch<Complex<T>>(size_);
    for (int64_t k = 0; k < size_; ++k) {
      if ((k & kStopMask) == kStopMask) compute.check_stop();
      roots_[k] = 2 * k > size_ ? roots_[size_ - k].conjugate() : root<T>(k, size_);
    }
    if (size_ != length) plan_convolution();
  }

  // The samples that each of the two buffers holds.
  int64_t size() const { return size_; }

  // The forward transform of `x`. It returns the buffer that holds the result.
  Sample* run(Sample* x, Sample* spare) const {
    if (size_ == length_) return steps(x, spare);
    for (int64_t k = 0; k < length_; ++k) x[k] = x[k] * chirp_[k];
    std::fill(x + length_, x + size_, Sample{});
    Sample* y = steps(x, spare);
    // The inverse transform is the forward one between two conjugations.
    for (int64_t k = 0; k < size_; ++k) y[k] = (y[k] * filter_[k]).conjugate();
    y = steps(y, y == x ? spare : x);
    for (int64_t k = 0; k < length_; ++k) y[k] = y[k].conjugate() * chirp_[k];
    return y;
  }

 private:
  void plan_convolution() {
    chirp_ = compute_.scratch<Complex<T>>(length_);
    filter_ = compute_.scratch<Complex<T>>(size_);
    const Scratch<Sample> work = compute_.scratch<Sample>(2 * size_);
    std::fill_n(work.data(), size_, Sample{});
    for (int64_t k = 0, square = 0; k < length_; square = (square + 2 * k + 1) % (2 * length_), ++k) {
      chirp_[k] = root<T>(square, 2 * length_);
      work[k].re[0] = chirp_[k].re;
      work[k].im[0] = -chirp_[k].im;
      work[(size_ - k) % size_] = work[k];
    }
    const Sample* spectrum = steps(work.data(), work.data() + size_);
    const T scale = 1 / static_cast<T>(size_);
    for (int64_t k = 0; k < size_; ++k) filter_[k] = {spectrum[k].re[0] * scale, spectrum[k].im[0] * scale};
  }

  Sample* steps(Sample* x, Sample* y) const {
    int64_t stride = 1;
    for (const int64_t radix : radices_) {
      if (size_ > kStopMask) compute_.check_stop();
      const int64_t gap = size_ / radix;
      for (int64_t first = 0; first < gap; first += stride) {
        const Sample* from = x + first;
        Sample* to = y + first * radix;
        if (radix == 4) {
          for (int64_t q = 0; q < stride; ++q) four(from + q, gap, to + q, stride, first);
        } else if (radix == 2) {
          for (int64_t q = 0; q < stride; ++q) {
            to[q] = from[q] + from[q + gap];
            to[q + stride] = (from[q] - from[q + gap]) * roots_[first];
          }
        } else {
          for (int64_t q = 0; q < stride; ++q) odd(radix, from + q, gap, to + q, stride, first);
        }
      }
      stride *= radix;
      std::swap(x, y);
    }
    return x;
  }

  // Each butterfly reads `gap` apart and writes `stride` apart, turning result r by root number r * turn.
  void four(const Sample* from, int64_t gap, Sample* to, int64_t stride, int64_t turn) const {
    const Sample even_sum = from[0] + from[2 * gap];
    const Sample even_difference = from[0] - from[2 * gap];
    const Sample odd_sum = from[gap] + from[3 * gap];
    const Sample odd_difference = from[gap] - from[3 * gap];
    const Sample turned{odd_difference.im, -odd_difference.re};
    to[0] = even_sum + odd_sum;
    to[stride] = (even_difference + turned) * roots_[turn];
    to[2 * stride] = (even_sum - odd_sum) * roots_[2 * turn];
    to[3 * stride] = (even_difference - turned) * roots_[3 * turn];
  }

  // Results r and radix - r share their cosine terms, and their sine terms but for the sign.
  void odd(int64_t radix, const Sample* from, int64_t gap, Sample* to, int64_t stride, int64_t turn) const {
    Sample sums[kLargestRadix / 2 + 1];
    Sample differences[kLargestRadix / 2 + 1];
    Sample total = from[0];
    for (int64_t k = 1; 2 * k < radix; ++k) {
      sums[k] = from[k * gap] + from[(radix - k) * gap];
      differences[k] = from[k * gap] - from[(radix - k) * gap];
      total = total + sums[k];
    }
    to[0] = total;
    for (int64_t r = 1; 2 * r < radix; ++r) {
      Sample cosines = from[0];
      Sample sines{};
      for (int64_t k = 1, index = r; 2 * k < radix; ++k, index += index + r < radix ? r : r - radix) {
        const Complex<T> w = roots_[index * gap];
        cosines = cosines + Sample{sums[k].re * w.re, sums[k].im * w.re};
        sines = sines + Sample{-differences[k].im * w.im, differences[k].re * w.im};
      }
      to[r * stride] = (cosines + sines) * roots_[r * turn];
      to[(radix - r) * stride] = (cosines - sines) * roots_[(radix - r) * turn];
    }
  }

  int64_t length_;
  int64_t size_;
  Shape radices_;
  const Compute& compute_;
  Scratch<Complex<T>> roots_;
  Scratch<Complex<T>> chirp_;
  Scratch<Complex<T>> filter_;
};

template <class T, class Sample>
void load_signal(const FourierTransform& transform, const T* in, const T* window, Sample* x, int64_t lane) {
  const int64_t length = transform.length;
  const bool mirrored = !transform.out.complex;
  const int64_t samples = std::min(transform.in.samples, mirrored ? length / 2 + 1 : length);
  const T sign = transform.inverse ? -1 : 1;
  for (int64_t k = 0; k < samples; ++k, in += transform.in.step) {
    const T weight = window != nullptr ? window[k] : 1;
    x[k].re[lane] = in[0] * weight;
    if (transform.in.complex) x[k].im[lane] = in[1] * weight * sign;
  }
  for (int64_t k = 1; mirrored && k < samples && 2 * k < length; ++k) {
    x[length - k].re[lane] = x[k].re[lane];
    x[length - k].im[lane] = -x[k].im[lane];
  }
}

template <class T, class Sample>
void store_signal(const FourierTransform& transform, const Sample* x, int64_t lane, T* out) {
  const T scale = transform.inverse ? 1 / static_cast<T>(transform.length) : 1;
  const T imaginary_scale = transform.inverse ? -scale : scale;
  for (int64_t k = 0; k < transform.out.samples; ++k, out += transform.out.step) {
    out[0] = x[k].re[lane] * scale;
    // These two bins of a real signal are real, and rounding noise in them would flip a phase between pi and -pi.
    const bool real = !transform.in.complex && (k == 0 || 2 * k == transform.length);
    if (transform.out.complex) out[1] = real ? 0 : x[k].im[lane] * imaginary_scale;
  }
}

}  // namespace

template <class T>
void fourier_transform(const FourierTransform& transform, const T* in, const T* window, T* out,
                       const Compute& compute) {
  using Sample = typename Plan<T>::Sample;
  constexpr int64_t kLanes = Lanes<T>::kCount;
  const Plan<T> plan(transform.length, compute);
  const int64_t signals = transform.outer * transform.inner;
  const auto start = [&](const SignalLayout& layout, int64_t signal) {
    return signal / transform.inner * layout.outer + signal % transform.inner * layout.inner;
  };
  const int64_t groups = (signals + kLanes - 1) / kLanes;
  compute.parallel_ranges(groups, rows_per_grain(plan.size() * 16), [&](int64_t begin, int64_t end, int /*worker*/) {
    const Scratch<Sample> work = compute.scratch<Sample>(2 * plan.size());
    for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
      const int64_t lanes = std::min(kLanes, signals - first);
      std::fill_n(work.data(), transform.length, Sample{});
      for (int64_t lane = 0; lane < lanes; ++lane)
        load_signal(transform, in + start(transform.in, first + lane), window, work.data(), lane);
      const Sample* result = plan.run(work.data(), work.data() + plan.size());
      for (int64_t lane = 0; lane < lanes; ++lane)
        store_signal(transform, result, lane, out + start(transform.out, first + lane));
    }
  });
}

template void fourier_transform(const FourierTransform&, const float*, const float*, float*, const Compute&);
template void fourier_transform(const FourierTransform&, const double*, const double*, double*, const Compute&);

}  // namespace whimbrel::cpu
