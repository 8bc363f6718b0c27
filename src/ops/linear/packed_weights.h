// A constant right factor of floats, in the form that the node's precision asks for.
#pragma once

#include <memory>
#include <span>
#include <variant>

#include "cpu/gemm/gemm.h"
#include "cpu/int8/quantized_matrix.h"
#include "ops/operator.h"

namespace whimbrel {

class PackedWeights {
 public:
  explicit PackedWeights(cpu::PackedMatrix matrix) : form_(std::move(matrix)) {}
  explicit PackedWeights(cpu::QuantizedMatrix matrix) : form_(std::move(matrix)) {}

  // One of the two is null.
  const cpu::PackedMatrix* floats() const { return std::get_if<cpu::PackedMatrix>(&form_); }
  const cpu::QuantizedMatrix* codes() const { return std::get_if<cpu::QuantizedMatrix>(&form_); }

  int64_t depth() const { return codes() != nullptr ? codes()->depth() : floats()->depth(); }
  int64_t columns() const { return codes() != nullptr ? codes()->columns() : floats()->columns(); }

 private:
  std::variant<cpu::PackedMatrix, cpu::QuantizedMatrix> form_;
};

// A node's input that is a constant float32 matrix, and what multiplies it.
struct WeightInput {
  int index;
  bool is_transposed;
  float alpha;
  std::span<const float> column_scales;

  // Of a matrix with that shape.
  cpu::Weights over(const void* data, const Shape& shape) const;
};

// Packs and releases the matrices by which a node multiplies one left factor.
std::vector<std::shared_ptr<const PackedWeights>> pack_weights(Preparation& load, std::span<const WeightInput> inputs);

// out[rows, b->columns()] = epilogue(a * b), all dense.
struct WeightProduct {
  const PackedWeights* b;
  float* out;
  cpu::Epilogue epilogue;
};

// The weights must come from one call of pack_weights(), or be floats. It counts the arithmetic too.
void multiply_rows(Call& io, const float* a, int64_t rows, std::span<const WeightProduct> products);

}  // namespace whimbrel
