#include "model/graph/builder.h"
#include "ops/linear/matrix_product.h"
#include "ops/quant/integer_node.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

template <class Sizes>
Sizes batch_of(const Sizes& shape) {
  return {shape.begin(), shape.size() > 2 ? shape.end() - 2 : shape.begin()};
}

// Which matrix of a factor goes with matrix `index` of the result.
int64_t matrix_index(const Shape& factor, const Shape& batch, int64_t index) {
  const Shape strides = broadcast_strides(batch_of(factor), batch.size());
  int64_t position = 0;
  for (size_t axis = batch.size(); axis-- > 0; index /= batch[axis]) position += index % batch[axis] * strides[axis];
  return position;
}

// A list's values for one matrix, which has `count` rows or columns.
template <class T>
std::span<const T> part_of(std::span<const T> list, int64_t matrix, int64_t count) {
  return std::ssize(list) > std::max<int64_t>(count, 1) ? list.subspan(matrix * count, count) : list;
}

class IntegerMatMul final : public IntegerNode {
 public:
  explicit IntegerMatMul(Attributes& attributes) : IntegerNode(attributes) {
    spec_.transpose_b = attributes.get("transB", false);
  }

  void infer(Inference& io) const override {
    check_types(io);
    const Dims w = io.shape(kW);
    if (w.empty()) fail(ErrorCode::InvalidArgument, "the second factor is a scalar");
    const Dim columns = columns_of(w);
    Dims by_column = batch_of(w);
    by_column.push_back(1);
    by_column.push_back(columns);
    expect_single_or(io, kScale, {columns}, by_column, "the weights' scale");
    expect_single_or(io, kWZero, {columns}, by_column, "the weights' zero point");
    expect_single_or(io, kIntegerBias, {columns}, {1, columns}, "the bias");
    if (io.has_input(kBias) && !may_equal(io.shape(kBias), {columns}))
      fail(ErrorCode::InvalidModel, "the bias has shape {}, but must have shape [{}]", io.shape(kBias), columns);

    Dims by_row = io.shape(kX);
    io.set_shape(0, FusedEpilogue::output_shape(io, sums_shape(by_row, w)));
    by_row.back() = 1;
    const Dims rows = by_row.size() == 2 ? Dims{by_row[0]} : by_row;
    expect_single_or(io, kXScale, rows, by_row, "the input's scale");
    expect_single_or(io, kXZero, rows, by_row, "the input's zero point");
  }

  void prepare(Preparation& load) override {
    const Constant* weights = load.constant(kW);
    if (weights == nullptr || !is_byte(weights->type()) || weights->shape().size() != 2) return;
    const int64_t columns = columns_of(weights->shape());
    const int64_t depth = weights->shape()[spec_.transpose_b ? 1 : 0];
    pack_once(load, {depth, columns}, spec_.transpose_b ? depth : 1, spec_.transpose_b ? 1 : columns);
  }

  void run(Call& io) const override {
    const Shape& x = io.input(kX).shape();
    const Shape sums = to_shape(sums_shape(to_dims(x), to_dims(io.input(kW).shape())));
    io.count_flops(2 * element_count(sums) * x.back());
    run_product(io, sums, [&](const cpu::IntegerProduct& product) {
      if (!packed_) return run_unpacked(io, product);
      cpu::integer_gemm(*packed_, element_count({x.begin(), x.end() - 1}), product, io.compute());
    });
  }

 private:
  template <class Sizes>
  typename Sizes::value_type columns_of(const Sizes& w) const {
    return w.size() == 1 ? 1 : w.end()[spec_.transpose_b ? -2 : -1];
  }

  Dims sums_shape(const Dims& x, const Dims& w) const { return MatrixProduct(false, spec_.transpose_b, 1).shape(x, w); }

  void run_unpacked(Call& io, const cpu::IntegerProduct& whole) const {
    const Shape& x = io.input(kX).shape();
    const Tensor& w = io.input(kW);
    const int64_t depth = x.back();
    const int64_t columns = columns_of(w.shape());
    // Against one matrix, the rows of all batches are one product.
    const bool one_matrix = w.rank() <= 2;
    const Shape batch = one_matrix ? Shape() : to_shape(broadcast(to_dims(batch_of(x)), to_dims(batch_of(w.shape()))));
    const int64_t rows = element_count({x.begin() + (one_matrix ? 0 : batch_of(x).size()), x.end() - 1});
    const auto multiply = [&](int64_t index, const Compute& compute) {
      const int64_t left = one_matrix ? 0 : matrix_index(x, batch, index);
      const int64_t right = matrix_index(w.shape(), batch, index);
      const cpu::IntegerWeights weights(
          {depth, columns},
          {static_cast<const char*>(w.raw_data()) + right * depth * columns, w.type() == ElementType::Int8,
           spec_.transpose_b ? depth : 1, spec_.transpose_b ? 1 : columns});
      cpu::IntegerProduct part = whole;
      part.x = static_cast<const char*>(whole.x) + storage_bytes(whole.x_type, left * rows * depth);
      part.x_scale = part_of(whole.x_scale, left, rows);
      part.x_zero = part_of(whole.x_zero, left, rows);
      part.w_zero = part_of(whole.w_zero, right, columns);
      part.scale = part_of(whole.scale, right, columns);
      part.out = static_cast<char*>(whole.out) + storage_bytes(whole.out_type, index * rows * columns);
      if (part.epilogue.residual != nullptr) part.epilogue.residual += index * rows * columns;
      cpu::integer_gemm(weights, rows, part, compute);
    };
    if (element_count(batch) == 1) return multiply(0, io.compute());
    const Compute serial = io.compute().serial();
    io.compute().parallel_for(element_count(batch), [&](int64_t index, int) { multiply(index, serial); });
  }
};

std::vector<Edge*> matmul_integer(Attributes& /*attributes*/, const std::vector<Edge*>& in, Builder& graph) {
  return {graph.add(kIntegerMatMul, IntegerInputs{.x = in[0], .w = in[1], .x_zero = in[2], .w_zero = in[3]}.list())};
}

std::vector<Edge*> qlinear_matmul(Attributes& /*attributes*/, const std::vector<Edge*>& in, Builder& graph) {
  const auto holds_floats = [&](int index) {
    return bit_width(in[index]->facts.type) == 8 && is_floating(in[index]->facts.type);
  };
  if (holds_floats(0) || holds_floats(3) || holds_floats(7)) {
    const auto widen = [&](Edge* scale) { return graph.add("Cast", {scale}, {{"to", int64_t{1}}}); };
    Edge* a = graph.add("DequantizeLinear", {in[0], widen(in[1]), in[2]}, {{"axis", -2}});
    Edge* b = graph.add("DequantizeLinear", {in[3], widen(in[4]), in[5]}, {{"axis", -1}});
    return {graph.add("QuantizeLinear", {graph.add("MatMul", {a, b}), widen(in[6]), in[7]}, {{"axis", -2}})};
  }
  const IntegerInputs inputs{.x = in[0],
                             .w = in[3],
                             .scale = in[4],
                             .x_scale = in[1],
                             .x_zero = in[2],
                             .w_zero = in[5],
                             .y_scale = in[6],
                             .y_zero = in[7]};
  return {graph.add(kIntegerMatMul, inputs.list())};
}

}  // namespace

void add_integer_matmul_ops(Registry& ops) {
  ops.add<IntegerMatMul>(kIntegerMatMul, since(1)).inputs(2, IntegerNode::kInputs).in_place(IntegerNode::kResidual);
  ops.expand("MatMulInteger", since(10), matmul_integer).inputs(2, 4);
  ops.expand("QLinearMatMul", since(10), qlinear_matmul).inputs(8);
}

}  // namespace whimbrel
