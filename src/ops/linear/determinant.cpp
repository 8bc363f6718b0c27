#include <algorithm>
#include <cmath>

#include "cpu/move/walk.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

// Gaussian elimination with partial pivoting, which overwrites the matrix.
double eliminate(double* matrix, int64_t size, const Compute& compute) {
  double determinant = 1;
  for (int64_t k = 0; k < size; ++k) {
    if (k % 16 == 15) compute.check_stop();
    double* row = matrix + k * size;
    double* end = matrix + size * size;
    double* best = row;
    for (double* other = row + size; other != end; other += size)
      if (std::isnan(other[k]) || std::abs(other[k]) > std::abs(best[k])) best = other;
    if (best[k] == 0) return 0;
    if (best != row) std::swap_ranges(row + k, row + size, best + k);
    determinant *= best != row ? -row[k] : row[k];
    for (double* other = row + size; other != end; other += size) {
      const double factor = other[k] / row[k];
      for (int64_t column = k + 1; column < size; ++column) other[column] -= factor * row[column];
    }
  }
  return determinant;
}

class Det final : public Operator {
 public:
  explicit Det(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    if (!is_floating(io.type(0))) unsupported_type(io.type(0));
    io.set_type(0, io.type(0));
    const Dims shape = shape_of_rank(io, 0, 2, INT_MAX);
    unify(shape.end()[-2], shape.back(), "the numbers of rows and columns");
    io.set_shape(0, {shape.begin(), shape.end() - 2});
  }

  void run(Call& io) const override {
    const int64_t size = io.input(0).shape().back();
    Tensor matrices = io.temporary(ElementType::Float64, io.input(0).shape());
    cpu::convert(io.input(0), matrices, io.compute());
    Tensor results = io.temporary(ElementType::Float64, io.output_shape(0));
    io.compute().parallel_ranges(results.size(), cpu::rows_per_grain(size * size), [&](int64_t i, int64_t end, int) {
      for (; i < end; ++i)
        results.data<double>()[i] = eliminate(matrices.data<double>() + i * size * size, size, io.compute());
    });
    cpu::convert(results, io.output(0), io.compute());
  }
};

}  // namespace

void add_determinant_ops(Registry& ops) { ops.add<Det>("Det", since(11)); }

}  // namespace whimbrel
