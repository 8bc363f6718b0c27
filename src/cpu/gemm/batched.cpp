#include <algorithm>

#include "base/threads/denormals.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"
#include "cpu/gemm/gemm.h"

namespace whimbrel::cpu {
namespace {

const float* matrix_at(const MatrixBatch& batch, int64_t index) {
  return batch.data + (batch.offsets.empty() ? index * batch.batch_stride : batch.offsets[index]);
}

// A thread's packed piece of b, and its copy of a where a's rows are not contiguous. Each remembers what it holds, as
// neighbouring tasks often share one of the two.
struct alignas(kAlignment) Workspace {
  float* panels;
  const float* packed_from;
  int64_t packed_columns;
  float* rows;
  const float* copied_from;
  int64_t copied_rows;
};

// A task is a block of rows by a range of columns of one product; the rows change fastest.
class BatchedRun {
 public:
  BatchedRun(const BatchedProduct& product, int threads)
      : p_(product),
        unpacked_(p_.rows <= kUnpackedRowLimit && (p_.b.row_stride == 1 || p_.b.column_stride == 1)),
        copies_a_(p_.a.column_stride != 1 || (unpacked_ && p_.alpha != 1)) {
    constexpr int64_t kPieceFloats = 1 << 18;
    const int64_t width = panel_width();
    const int64_t depth = std::max<int64_t>(p_.depth, 1);
    const int64_t panels = divide_up(p_.columns, width);
    const int64_t wanted = threads == 1 ? 1 : divide_up(int64_t{4} * threads, p_.batches);
    row_step_ = round_up(divide_up(p_.rows, divide_up(p_.rows, 16 * float_tile().rows)), float_tile().rows);
    row_blocks_ = divide_up(p_.rows, row_step_);
    const int64_t ranges =
        std::max(divide_up(panels, std::max<int64_t>(kPieceFloats / depth / width, 1)), divide_up(wanted, row_blocks_));
    column_step_ = divide_up(panels, ranges) * width;
    column_ranges_ = divide_up(p_.columns, column_step_);
  }

  void run(Compute& compute) const {
    const int64_t panel_floats = unpacked_ ? 0 : round_up(column_step_ * p_.depth, 16);
    const int64_t floats = panel_floats + (copies_a_ ? round_up(row_step_ * p_.depth, 16) : 0);
    const auto memory = compute.scratch<float>(floats * compute.threads());
    const auto workspaces = compute.scratch<Workspace>(compute.threads());
    for (int worker = 0; worker < compute.threads(); ++worker) {
      float* own = memory.data() + worker * floats;
      workspaces[worker] = {own, nullptr, 0, own + panel_floats, nullptr, 0};
    }
    const int64_t grain = divide_up(kLeastTaskWork, row_step_ * column_step_ * (p_.depth + 1));
    compute.parallel_ranges(p_.batches * column_ranges_ * row_blocks_, grain,
                            [&](int64_t begin, int64_t end, int worker) {
                              const FlushDenormals flush;
                              for (int64_t task = begin; task < end; ++task) run_task(task, workspaces[worker]);
                            });
  }

 private:
  void run_task(int64_t task, Workspace& workspace) const {
    const int64_t row = task % row_blocks_ * row_step_;
    const int64_t column = task / row_blocks_ % column_ranges_ * column_step_;
    const int64_t batch = task / row_blocks_ / column_ranges_;
    const Block all{
        .a = {.data = p_.out}, .panels = p_.out, .out = p_.out, .out_stride = p_.columns, .epilogue = p_.epilogue};
    Block block = sub_block(all, batch * p_.rows + row, std::min(row_step_, p_.rows - row), column,
                            std::min(column_step_, p_.columns - column));
    block.a = left_rows(matrix_at(p_.a, batch) + row * p_.a.row_stride, block.rows, workspace);
    const float* b = matrix_at(p_.b, batch) + column * p_.b.column_stride;
    if (unpacked_) return multiply_in_place(block, b);

    if (workspace.packed_from != b || workspace.packed_columns != block.columns) {
      pack_panels({.source = {b, p_.b.row_stride, p_.b.column_stride},
                   .depth = p_.depth,
                   .columns = block.columns,
                   .scale = p_.alpha,
                   .panels = workspace.panels,
                   .panel_depth = p_.depth});
      workspace.packed_from = b;
      workspace.packed_columns = block.columns;
    }
    block.panels = workspace.panels;
    block.panel_depth = p_.depth;
    multiply_block(block);
  }

  LeftRows left_rows(const float* a, int64_t rows, Workspace& workspace) const {
    if (!copies_a_) return {.data = a, .stride = p_.a.row_stride, .depth = p_.depth};
    if (workspace.copied_from != a || workspace.copied_rows != rows) {
      copy_scaled({a, p_.a.row_stride, p_.a.column_stride}, rows, p_.depth, unpacked_ ? p_.alpha : 1, workspace.rows,
                  p_.depth);
      workspace.copied_from = a;
      workspace.copied_rows = rows;
    }
    return {.data = workspace.rows, .stride = p_.depth, .depth = p_.depth};
  }

  void multiply_in_place(const Block& block, const float* b) const {
    const Epilogue& epilogue = block.epilogue;
    const bool adds = epilogue.bias != nullptr || epilogue.residual != nullptr;
    for (int64_t row = 0; row < block.rows && adds; ++row) {
      for (int64_t column = 0; column < block.columns; ++column) {
        block.out[row * block.out_stride + column] =
            (epilogue.bias != nullptr ? epilogue.bias[column] : 0) +
            (epilogue.residual != nullptr ? epilogue.residual[row * epilogue.residual_stride + column] : 0);
      }
    }
    multiply_unpacked({.a = block.a.data,
                       .a_stride = block.a.stride,
                       .b = b,
                       .b_row_stride = p_.b.row_stride,
                       .b_column_stride = p_.b.column_stride,
                       .rows = block.rows,
                       .columns = block.columns,
                       .depth = p_.depth,
                       .out = block.out,
                       .out_stride = block.out_stride,
                       .accumulate = adds});
    for (int64_t row = 0; row < block.rows && epilogue.activation.kind != ActivationKind::None; ++row) {
      float* out = block.out + row * block.out_stride;
      activate(epilogue.activation, out, out, block.columns);
    }
  }

  const BatchedProduct& p_;
  bool unpacked_;
  bool copies_a_;
  int64_t row_step_ = 0;
  int64_t row_blocks_ = 0;
  int64_t column_step_ = 0;
  int64_t column_ranges_ = 0;
};

}  // namespace

void batched_gemm(const BatchedProduct& product, Compute& compute) {
  if (product.batches == 0 || product.rows == 0 || product.columns == 0) return;
  BatchedRun(product, compute.threads()).run(compute);
}

}  // namespace whimbrel::cpu
