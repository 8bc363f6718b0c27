#pragma once

#include <cstdint>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

// Sample k of signal (i, j) starts at element i * outer + j * inner + k * step.
struct SignalLayout {
  int64_t outer = 0;
  int64_t inner = 0;
  int64_t step = 0;
  int64_t samples = 0;
  bool complex = false;  // The imaginary part follows the real one.
};

// Discrete Fourier transforms of outer * inner signals. An input is cut or padded with zeros to `length`, and an output
// has the first `samples` results. A real output means that the input is the first half of a conjugate-symmetric one.
struct FourierTransform {
  int64_t length = 0;
  bool inverse = false;
  int64_t outer = 0;
  int64_t inner = 0;
  SignalLayout in = {};
  SignalLayout out = {};
};

// For float and double, in O(n log n) for any length from 1 on. `window` is null, or has `length` factors.
template <class T>
void fourier_transform(const FourierTransform& transform, const T* in, const T* window, T* out, const Compute& compute);

}  // namespace whimbrel::cpu
