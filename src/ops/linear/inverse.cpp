#include <algorithm>
#include <cmath>

#include "cpu/convert/convert.h"
#include "cpu/move/walk.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

// Gauss-Jordan elimination with partial pivoting, in place. A singular matrix gives infinities or NaN.
void invert(double* matrix, int64_t size, const Compute& compute) {
  std::vector<int64_t> pivots(size);
  for (int64_t k = 0; k < size; ++k) {
    if (size > 64) compute.check_stop();
    int64_t& best = pivots[k] = k;
    for (int64_t other = k + 1; other < size; ++other) {
      if (std::abs(matrix[other * size + k]) > std::abs(matrix[best * size + k])) best = other;
    }
    double* row = matrix + k * size;
    if (best != k) std::swap_ranges(row, row + size, matrix + best * size);
    const double pivot = std::exchange(row[k], 1);
    for (int64_t column = 0; column < size; ++column) row[column] /= pivot;
    for (double* other = matrix; other != matrix + size * size; other += size) {
      if (other == row) continue;
      const double factor = std::exchange(other[k], 0);
      for (int64_t column = 0; column < size; ++column) other[column] -= factor * row[column];
    }
  }
  for (int64_t k = size; k-- > 0;) {
    for (int64_t row = 0; row < size; ++row) std::swap(matrix[row * size + k], matrix[row * size + pivots[k]]);
  }
}

class Inverse final : public Operator {
 public:
  explicit Inverse(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    if (!is_floating(io.type(0))) unsupported_type(io.type(0));
    infer_like_input(io);
    const Dims shape = shape_of_rank(io, 0, 2, INT_MAX);
    unify(shape.end()[-2], shape.back(), "the numbers of rows and columns");
  }

  void run(Call& io) const override {
    const int64_t size = io.input(0).shape().back();
    Tensor matrices = io.temporary(ElementType::Float64, io.input(0).shape());
    cpu::convert(io.input(0), matrices, io.compute());
    io.compute().parallel_ranges(matrices.size() / (size * size), cpu::rows_per_grain(size * size),
                                 [&](int64_t i, int64_t end, int) {
                                   for (; i < end; ++i)
                                     invert(matrices.data<double>() + i * size * size, size, io.compute());
                                 });
    cpu::convert(matrices, io.output(0), io.compute());
  }
};

}  // namespace

void add_inverse_ops(Registry& ops) { ops.add<Inverse>("com.microsoft.Inverse", since(1)); }

}  // namespace whimbrel
