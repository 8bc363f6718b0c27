#pragma once

#include <memory>
#include <optional>
#include <span>

#include "ops/linear/packed_weights.h"

namespace whimbrel {

// alpha * a * b by NumPy's rules for matmul, where either factor may have its last two axes swapped. The operators
// that multiply matrices share it.
class MatrixProduct {
 public:
  MatrixProduct() = default;
  MatrixProduct(bool transpose_a, bool transpose_b, float alpha)
      : transpose_a_(transpose_a), transpose_b_(transpose_b), alpha_(alpha) {}

  Dims shape(const Dims& a, const Dims& b) const;

  // Packs input `b_index` if it is a constant float32 matrix, with a scale for each column where those are given.
  void prepare(Preparation& load, int b_index, std::span<const float> scales = {});
  // What prepare() would pack, for a node that packs several matrices together.
  std::optional<WeightInput> weight_input(const Preparation& load, int b_index, std::span<const float> scales) const;

  // For float32. `scales` are those that prepare() was, or would have been, given. The residual is dense.
  void run(Call& io, const Tensor& a, const Tensor& b, float* out, cpu::Epilogue epilogue,
           std::span<const float> scales = {}) const;

  // For any type, which `out` has too. Only float32 takes alpha into account.
  void run(Call& io, const Tensor& a, const Tensor& b, Tensor& out) const;

 private:
  struct Geometry;
  Geometry geometry(const Shape& a, const Shape& b) const;
  void run_packed(Call& io, const Tensor& a, const PackedWeights& b, float* out, const cpu::Epilogue& epilogue) const;

  bool transpose_a_ = false;
  bool transpose_b_ = false;
  float alpha_ = 1;
  std::shared_ptr<const PackedWeights> packed_;
};

}  // namespace whimbrel
