// Holds a kernel to a reference in double precision, on every variant and at several thread counts.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/threads/compute.h"
#include "cpu/activation/activation.h"
#include "cpu/activation/epilogue.h"
#include "cpu/simd/variant.h"

namespace whimbrel::cpu {

// All that are available. Under an emulator, whose CPU the variable WHIMBREL_TEST_CPU describes, only the best.
std::vector<Variant> tested_variants();

// Floats that end at an inaccessible page, so that reading or writing past them crashes, and follow guard values.
class GuardedFloats {
 public:
  explicit GuardedFloats(const std::vector<float>& values);
  ~GuardedFloats();
  GuardedFloats(const GuardedFloats&) = delete;
  GuardedFloats& operator=(const GuardedFloats&) = delete;

  float* data() const { return data_; }
  float& operator[](int64_t index) const { return data_[index]; }
  std::vector<float> values() const { return {data_, data_ + size_}; }
  bool guard_is_intact() const;

 private:
  size_t size_;
  size_t mapped_bytes_;
  void* mapping_;
  float* data_;
};

// Uniform in [-1, 1), and the same for the same seed.
std::vector<float> random_floats(int64_t count, int seed);

// A copy of the floats that starts at byte 1.
std::vector<char> misaligned(const std::vector<float>& values);

double reference_activation(const Activation& activation, double x);

// One of several epilogues for an output of `rows` rows, `stride` apart: a test takes them in turn.
class EpilogueCase {
 public:
  EpilogueCase(int index, int64_t rows, int64_t columns, int64_t stride);

  // What the output holds beforehand; some cases add it as their residual.
  const std::vector<float>& initial() const { return initial_; }
  Epilogue epilogue(const float* out) const;
  double apply(double sum, int64_t row, int64_t column);

  // The largest value that `apply` has activated. Rounding errors are relative to it, however much Clip cuts off.
  double magnitude() const { return magnitude_; }

 private:
  int index_;
  int64_t stride_;
  std::vector<float> initial_;
  GuardedFloats bias_;
  GuardedFloats residual_;
  double magnitude_ = 1;
};

// Runs kernel(out, compute) on an output that starts as `initial`. Every value must be within `tolerance` of the
// expected one, relative to the largest of those or to `magnitude`, and the same bit for bit at each thread count.
void check_kernel(const std::vector<float>& initial, const std::vector<double>& expected, double tolerance,
                  const std::function<void(float*, Compute&)>& kernel, double magnitude = 1);

}  // namespace whimbrel::cpu
