#include "cpu/gemm/gemm.h"

#include <algorithm>

#include "base/denormals.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"

namespace whimbrel::cpu {

PackedMatrix::PackedMatrix(const MatrixSource& source, int64_t depth, int64_t columns, float scale,
                           const float* column_scales)
    : depth_(depth), columns_(columns), panels_(packed_floats(depth, columns) * sizeof(float)) {
  pack_panels({.source = source,
               .depth = depth,
               .columns = columns,
               .scale = scale,
               .column_scales = column_scales,
               .panels = panels_.data<float>(),
               .panel_depth = depth});
}

int64_t PackedMatrix::bytes() const { return static_cast<int64_t>(panels_.size()); }

const float* PackedMatrix::panels() const { return panels_.data<float>(); }

void gemm(const float* a, int64_t rows, int64_t a_stride, const Product& product, Compute& compute) {
  gemm(a, rows, a_stride, std::span(&product, 1), compute);
}

void gemm(const float* a, int64_t rows, int64_t a_stride, std::span<const Product> products, Compute& compute) {
  // The panels of all the products are shared out as if they were one matrix.
  const int64_t width = panel_width();
  int64_t panels = 0;
  for (const Product& product : products) panels += divide_up(product.b->columns(), width);
  if (rows == 0 || panels == 0) return;

  const int64_t depth = products.front().b->depth();
  const Blocking blocking(rows, panels, depth, depth, compute.threads());
  compute.parallel_for(blocking.tasks(), [&](int64_t index, int /*worker*/) {
    const FlushDenormals flush;
    const Blocking::Task task = blocking.task(index);
    int64_t first = task.panel * width;  // Counted from the product at hand.
    for (const Product& product : products) {
      const int64_t columns = product.b->columns();
      const int64_t begin = std::max<int64_t>(first, 0);
      const int64_t end = std::min(first + task.panels * width, columns);
      first -= round_up(columns, width);
      if (begin >= end) continue;
      const Block whole{.a = {.data = a, .stride = a_stride, .depth = depth},
                        .panels = product.b->panels(),
                        .panel_depth = depth,
                        .out = product.out,
                        .out_stride = product.out_stride,
                        .epilogue = product.epilogue};
      multiply_block(sub_block(whole, task.row, task.rows, begin, end - begin));
    }
  });
}

}  // namespace whimbrel::cpu
