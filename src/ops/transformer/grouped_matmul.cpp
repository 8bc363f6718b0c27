// The product of a mixture of experts. The tokens that chose one group are gathered and multiplied together.
#include <algorithm>
#include <numeric>

#include "cpu/elementwise/binary.h"
#include "ops/linear/matrix_product.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// Element `index` along the first axis, without a copy.
Tensor member(const Tensor& stack, int64_t index) {
  const size_t bytes = stack.byte_size() / stack.shape()[0];
  return Tensor::view(stack.type(), {stack.shape().begin() + 1, stack.shape().end()},
                      static_cast<const char*>(stack.raw_data()) + index * bytes);
}

class GroupedMatMul final : public Operator {
 public:
  explicit GroupedMatMul(Attributes& attributes) : product_(false, attributes.get("transB", false), 1) {}

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, 1));
    const Dims weights = shape_of_rank(io, 1, 3);
    const Dims each = product_.shape(shape_of_rank(io, 0, 2), {weights[1], weights[2]});
    const Dims choices = shape_of_rank(io, 2, 2);
    io.set_shape(
        0, {unify(each[0], choices[0], "the numbers of tokens and of rows of group_indices"), choices[1], each[1]});
    if (!io.has_input(kBias)) return;
    if (io.type(kBias) != io.type(0))
      fail(ErrorCode::InvalidModel, "the bias has type {}, but must be {}", io.type(kBias), io.type(0));
    unify(shape_of_rank(io, kBias, 2)[0], weights[0], "the numbers of biases and of groups");
    unify(io.shape(kBias)[1], each[1], "the widths of the bias and the result");
  }

  void run(Call& io) const override {
    const Tensor indices = index_input(io, 2);
    const auto* group = indices.data<int64_t>();
    const int64_t groups = io.input(1).shape()[0];
    for (const int64_t index : indices.values<int64_t>()) {
      if (index < 0 || index >= groups)
        fail(ErrorCode::InvalidArgument, "group_indices holds {}, but there are {} groups", index, groups);
    }
    const auto scratch = io.compute().scratch<int64_t>(indices.size());
    const std::span order = scratch.span();
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return group[a] < group[b]; });
    for (auto first = order.begin(); first != order.end();) {
      const auto last =
          std::find_if(first, order.end(), [&](int64_t choice) { return group[choice] != group[*first]; });
      multiply(io, group[*first], order.subspan(first - order.begin(), last - first));
      first = last;
    }
  }

 private:
  static constexpr int kBias = 3;

  void multiply(Call& io, int64_t group, std::span<const int64_t> choices) const {
    const Tensor& tokens = io.input(0);
    Tensor& out = io.output(0);
    const auto count = static_cast<int64_t>(choices.size());
    const int64_t depth = tokens.shape()[1];
    const int64_t width = out.shape()[2];
    Tensor rows = io.temporary(tokens.type(), {count, depth});
    Tensor results = io.temporary(tokens.type(), {count, width});
    const Mover gather(tokens, rows);
    for (int64_t i = 0; i < count; ++i) gather.copy(choices[i] / out.shape()[1] * depth, i * depth, depth);
    product_.run(io, rows, member(io.input(1), group), results);
    if (io.has_input(kBias))
      cpu::binary(cpu::BinaryOp::Add, results, member(io.input(kBias), group), results, io.compute());
    const Mover scatter(results, out);
    for (int64_t i = 0; i < count; ++i) scatter.copy(i * width, choices[i] * width, width);
  }

  MatrixProduct product_;
};

}  // namespace

void add_grouped_matmul_ops(Registry& ops) { ops.add<GroupedMatMul>("GroupedMatMul", since(29)).inputs(3, 4); }

}  // namespace whimbrel
