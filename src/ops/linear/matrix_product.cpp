#include "ops/linear/matrix_product.h"

#include "cpu/move/transpose.h"
#include "cpu/plain/plain.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/linear/real_rows.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// A factor as a batch of matrices. A vector is one row on the left, and one column on the right.
template <class Sizes>
struct Factor {
  Factor(const Sizes& shape, bool transposed, bool on_left) : rows(shape.back()), columns(shape.back()) {
    if (shape.size() == 1) {
      (on_left ? rows : columns) = 1;
      return;
    }
    batch.append(shape.begin(), shape.end() - 2);
    (transposed ? columns : rows) = shape.end()[-2];
  }

  Sizes batch;
  typename Sizes::value_type rows;
  typename Sizes::value_type columns;
};

struct Operand {
  Operand(const Factor<Shape>& factor, bool transposed, size_t batch_rank)
      : row_stride(transposed ? 1 : factor.columns),
        column_stride(transposed ? factor.rows : 1),
        batch_strides(broadcast_strides(factor.batch, batch_rank)) {
    for (int64_t& stride : batch_strides) stride *= factor.rows * factor.columns;
  }

  int64_t offset(int64_t index, const Shape& batch) const {
    int64_t total = 0;
    for (size_t axis = batch.size(); axis-- > 0; index /= batch[axis])
      total += index % batch[axis] * batch_strides[axis];
    return total;
  }

  int64_t row_stride;
  int64_t column_stride;
  Shape batch_strides;
};

}  // namespace

struct MatrixProduct::Geometry {
  Shape batch;
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Operand a;
  Operand b;

  int64_t flops() const { return 2 * batches * rows * columns * depth; }
};

Dims MatrixProduct::shape(const Dims& a, const Dims& b) const {
  const auto mismatch = [&] { fail(ErrorCode::InvalidArgument, "cannot multiply shapes {} and {}", a, b); };
  if (a.empty() || b.empty()) mismatch();
  const Factor left(a, transpose_a_, true);
  const Factor right(b, transpose_b_, false);
  if (differ(left.columns, right.rows)) mismatch();
  Dims result = broadcast(left.batch, right.batch);
  if (a.size() > 1) result.push_back(left.rows);
  if (b.size() > 1) result.push_back(right.columns);
  return result;
}

MatrixProduct::Geometry MatrixProduct::geometry(const Shape& a, const Shape& b) const {
  const Factor left(a, transpose_a_, true);
  const Factor right(b, transpose_b_, false);
  const Shape batch = to_shape(broadcast(to_dims(left.batch), to_dims(right.batch)));
  return {batch,
          element_count(batch),
          left.rows,
          right.columns,
          left.columns,
          Operand(left, transpose_a_, batch.size()),
          Operand(right, transpose_b_, batch.size())};
}

std::optional<WeightInput> MatrixProduct::weight_input(const Preparation& load, int b_index,
                                                       std::span<const float> scales) const {
  const Constant* weights = load.constant(b_index);
  if (weights == nullptr || weights->type() != ElementType::Float32 || weights->shape().size() != 2)
    return std::nullopt;
  return WeightInput{b_index, transpose_b_, alpha_, scales};
}

void MatrixProduct::prepare(Preparation& load, int b_index, std::span<const float> scales) {
  if (const std::optional<WeightInput> input = weight_input(load, b_index, scales))
    packed_ = pack_weights(load, {&*input, 1})[0];
}

void MatrixProduct::run_packed(Call& io, const Tensor& a, const PackedWeights& b, float* out,
                               const cpu::Epilogue& epilogue) const {
  const Factor left(a.shape(), transpose_a_, true);
  const int64_t batches = element_count(left.batch);
  Tensor transposed;
  if (transpose_a_ && a.size() > 0) {
    transposed = io.temporary(a.type(), {a.size()});
    cpu::transpose(a.raw_data(), transposed.raw_data(), {batches, left.columns, left.rows}, {0, 2, 1}, sizeof(float),
                   io.compute());
  }
  const float* values = (transposed.size() > 0 ? transposed : a).data<float>();
  const WeightProduct product{&b, out, epilogue};
  multiply_real_rows(io, values, batches * left.rows, {&product, 1});
}

void MatrixProduct::run(Call& io, const Tensor& a, const Tensor& b, float* out, cpu::Epilogue epilogue,
                        std::span<const float> scales) const {
  epilogue.residual_stride = Factor(b.shape(), transpose_b_, false).columns;
  if (packed_) return run_packed(io, a, *packed_, out, epilogue);
  if (!scales.empty()) {
    const cpu::Weights weights = WeightInput{1, transpose_b_, alpha_, scales}.over(b.raw_data(), b.shape());
    return run_packed(io, a, PackedWeights(cpu::PackedMatrix(weights, io.compute())), out, epilogue);
  }

  Geometry sizes = geometry(a.shape(), b.shape());
  io.count_flops(sizes.flops());
  // Against one matrix, the rows of all batches are one product.
  if (b.rank() <= 2 && !transpose_a_) sizes.rows *= std::exchange(sizes.batches, 1);
  const Scratch<int64_t> offsets = io.compute().scratch<int64_t>(2 * sizes.batches);
  for (int64_t i = 0; i < sizes.batches && element_count(sizes.batch) > 0; ++i) {
    offsets[i] = sizes.a.offset(i, sizes.batch);
    offsets[sizes.batches + i] = sizes.b.offset(i, sizes.batch);
  }
  cpu::batched_gemm(
      {.batches = sizes.batches,
       .rows = sizes.rows,
       .columns = sizes.columns,
       .depth = sizes.depth,
       .a = {a.data<float>(), sizes.a.row_stride, sizes.a.column_stride, 0, offsets.span().first(sizes.batches)},
       .b = {b.data<float>(), sizes.b.row_stride, sizes.b.column_stride, 0, offsets.span().last(sizes.batches)},
       .alpha = alpha_,
       .out = out,
       .epilogue = epilogue},
      io.compute());
}

void MatrixProduct::run(Call& io, const Tensor& a, const Tensor& b, Tensor& out) const {
  if (out.type() == ElementType::Float32) return run(io, a, b, out.data<float>(), {});
  const Geometry sizes = geometry(a.shape(), b.shape());
  io.count_flops(sizes.flops());
  with_type<double, int32_t, int64_t, uint32_t, uint64_t>(out.type(), []<class T>() {});
  const size_t size = element_size(out.type());
  const auto matrix = [&](const Tensor& tensor, const Operand& operand, int64_t index) {
    return cpu::PlainMatrix<void>{
        static_cast<const char*>(tensor.raw_data()) + operand.offset(index, sizes.batch) * size, operand.row_stride,
        operand.column_stride};
  };
  // Threads share a few large products, or else take whole ones.
  const Compute serial = io.compute().serial();
  const auto multiply = [&](int64_t index, const Compute& compute) {
    void* result = static_cast<char*>(out.raw_data()) + index * sizes.rows * sizes.columns * size;
    cpu::plain_product({out.type(), matrix(a, sizes.a, index), matrix(b, sizes.b, index), result, sizes.rows,
                        sizes.columns, sizes.depth},
                       compute);
  };
  if (sizes.batches < 4 * io.compute().threads()) {
    for (int64_t index = 0; index < sizes.batches; ++index) multiply(index, io.compute());
    return;
  }
  const int64_t grain = cpu::rows_per_grain(sizes.rows * sizes.columns * sizes.depth);
  io.compute().parallel_ranges(sizes.batches, grain, [&](int64_t index, int64_t end, int) {
    for (; index < end; ++index) multiply(index, serial);
  });
}

}  // namespace whimbrel
