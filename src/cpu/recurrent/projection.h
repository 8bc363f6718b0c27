#pragma once

#include <cstdint>

#include "base/threads/compute.h"
#include "cpu/gemm/gemm.h"

namespace whimbrel::cpu {

// A product with one of a recurrent layer's weight matrices. Any threads may use it at once.
template <class T>
class Projection {
 public:
  virtual ~Projection() = default;

  // out[rows, columns] = in[rows, depth] * weights; both are dense. `step` counts the calls of one run, and has no
  // effect on the result.
  virtual void apply(const T* in, int64_t rows, T* out, int64_t step, Compute& compute) const = 0;

  // Whether a row's result is the same whichever rows go with it, which lets threads share out a batch.
  virtual bool rows_are_independent() const { return false; }
};

// The weights of both kinds are [columns, depth], as ONNX stores them.
class PackedProjection final : public Projection<float> {
 public:
  // `weights` need not be aligned.
  PackedProjection(const void* weights, int64_t columns, int64_t depth, const Compute& compute)
      : packed_({{weights, 1, depth}, depth, columns}, compute) {}

  void apply(const float* in, int64_t rows, float* out, int64_t step, Compute& compute) const override;
  bool rows_are_independent() const override { return true; }

 private:
  PackedMatrix packed_;
};

// Reads float or double weights where they lie.
template <class T>
class PlainProjection final : public Projection<T> {
 public:
  PlainProjection(const T* weights, int64_t columns, int64_t depth)
      : weights_(weights), columns_(columns), depth_(depth) {}

  void apply(const T* in, int64_t rows, T* out, int64_t step, Compute& compute) const override;

 private:
  const T* weights_;
  int64_t columns_;
  int64_t depth_;
};

}  // namespace whimbrel::cpu
