#include <algorithm>
#include <array>

#include "cpu/elementwise/binary.h"
#include "ops/linear/einsum_equation.h"
#include "ops/linear/matrix_product.h"
#include "ops/math/reduce.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

constexpr size_t kLabels = 128;

bool holds(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

// The labels that are, or are not, among the others.
std::string select(std::string labels, const std::string& others, bool among) {
  std::erase_if(labels, [&](char label) { return holds(others, label) != among; });
  return labels;
}

// Multiplies operands that are not empty, two at a time. Axes of size 1 have no label, which lets them broadcast.
class Contraction {
 public:
  // Dense, with one axis for each label whatever the tensor's own shape.
  struct Operand {
    Tensor tensor;
    std::string labels;
  };

  explicit Contraction(Call& io) : io_(io) { sizes_.fill(1); }

  // A repeated label takes the diagonal.
  Operand add(const Tensor& tensor, const std::string& term) {
    std::string all;
    std::string distinct;
    for (size_t axis = 0; axis < term.size(); ++axis) {
      if (tensor.shape()[axis] == 1) continue;
      sizes_[term[axis]] = tensor.shape()[axis];
      all += term[axis];
      if (!holds(distinct, term[axis])) distinct += term[axis];
    }
    return arrange({tensor, all}, distinct);
  }

  Operand arrange(const Operand& operand, const std::string& labels) const {
    if (operand.labels == labels) return operand;
    const Shape steps = cpu::dense_strides(shape(operand.labels));
    Shape strides(labels.size(), 0);
    for (size_t axis = 0; axis < steps.size(); ++axis) strides[labels.find(operand.labels[axis])] += steps[axis];
    Tensor target = io_.temporary(operand.tensor.type(), shape(labels));
    Mover(operand.tensor, target)
        .copy_box(target.shape(), 0, strides, 0, cpu::dense_strides(target.shape()), io_.compute());
    return {target, labels};
  }

  Operand sum_all_but(const Operand& operand, const std::string& needed) const {
    const std::string kept = select(operand.labels, needed, true);
    if (kept == operand.labels) return operand;
    AxisSet axes;
    for (const char label : operand.labels) axes.push_back(!holds(kept, label));
    Tensor sums = io_.temporary(operand.tensor.type(), shape(kept));
    reduce_axes(io_, cpu::Reduction::Sum, operand.tensor.reshaped(shape(operand.labels)), axes, sums);
    return {sums, kept};
  }

  // The product, summed over all labels that are not needed.
  Operand multiply(Operand a, Operand b, const std::string& needed) const {
    a = sum_all_but(a, needed + b.labels);
    b = sum_all_but(b, needed + a.labels);
    // The factor whose own labels come first in the result gives the rows.
    if (needed.find_first_of(select(b.labels, a.labels, false)) <
        needed.find_first_of(select(a.labels, b.labels, false)))
      std::swap(a, b);
    const std::string shared = select(a.labels, b.labels, true);
    const std::string batch = select(shared, needed, true);
    const std::string depth = select(shared, needed, false);
    const std::string rows = select(a.labels, shared, false);
    const std::string columns = select(b.labels, shared, false);
    const ElementType type = a.tensor.type();
    const auto matrices = [&](const Operand& operand, const std::string& first, const std::string& second) {
      return arrange(operand, batch + first + second).tensor.reshaped({count(batch), count(first), count(second)});
    };

    if (depth.empty() || (rows.empty() && columns.empty())) {
      Tensor products = io_.temporary(type, {count(batch), count(rows + depth), count(columns)});
      cpu::binary(cpu::BinaryOp::Mul, matrices(a, rows + depth, ""), matrices(b, depth, columns), products,
                  io_.compute());
      return sum_all_but({products, batch + rows + depth + columns}, needed);
    }
    const bool a_turned = !rows.empty() && a.labels == batch + depth + rows;
    const bool b_turned = b.labels != batch + depth + columns && !columns.empty() && holds(depth, b.labels.back());
    Tensor result = io_.temporary(type, {count(batch), count(rows), count(columns)});
    MatrixProduct(a_turned, b_turned, 1)
        .run(io_, a_turned ? matrices(a, depth, rows) : matrices(a, rows, depth),
             b_turned ? matrices(b, columns, depth) : matrices(b, depth, columns), result);
    return {result, batch + rows + columns};
  }

 private:
  Shape shape(const std::string& labels) const {
    Shape sizes;
    for (const char label : labels) sizes.push_back(sizes_[label]);
    return sizes;
  }
  int64_t count(const std::string& labels) const { return element_count(shape(labels)); }

  Call& io_;
  std::array<int64_t, kLabels> sizes_{};
};

class Einsum final : public Operator {
 public:
  explicit Einsum(Attributes& attributes)
      : equation_(attributes.require<std::string>("equation"), attributes.inputs()) {}

  void infer(Inference& io) const override {
    const ElementType type = common_type(io, 0, io.inputs() - 1);
    if (!is_floating(type) && !is_integer(type)) unsupported_type(type);
    io.set_type(0, type);
    Shape ranks;
    for (int i = 0; i < io.inputs(); ++i) ranks.push_back(io.rank(i));
    const EinsumTerms terms = equation_.terms(ranks);
    std::array<Dim, kLabels> sizes;
    sizes.fill(1);
    for (int i = 0; i < io.inputs(); ++i) {
      const std::string& term = terms.inputs[i];
      const Dims shape = io.shape(i);
      for (size_t axis = 0; axis < term.size(); ++axis) {
        unify(shape[term.find(term[axis])], shape[axis], "the sizes of a diagonal's axes");
        sizes[term[axis]] = broadcast(sizes[term[axis]], shape[axis]);
      }
    }
    Dims shape;
    for (const char label : terms.output) shape.push_back(sizes[label]);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    Shape ranks;
    for (int i = 0; i < io.inputs(); ++i) {
      if (io.input(i).size() == 0) return fill_zeros(io.output(0));
      ranks.push_back(io.input(i).rank());
    }
    const EinsumTerms terms = equation_.terms(ranks);
    const ElementType type = io.output_type(0);
    // Sums and products wrap alike in every width.
    const ElementType working = !is_integer(type)      ? type
                                : bit_width(type) > 32 ? ElementType::Int64
                                                       : ElementType::Int32;
    Contraction contraction(io);
    std::vector<Contraction::Operand> operands;
    for (int i = 0; i < io.inputs(); ++i)
      operands.push_back(contraction.add(as_type(io, io.input(i), working), terms.inputs[i]));

    Contraction::Operand result = operands.back();
    for (operands.pop_back(); !operands.empty();) {
      // A factor that shares a label goes before one that would make an outer product.
      auto next = std::find_if(operands.begin(), operands.end(), [&](const Contraction::Operand& operand) {
        return operand.labels.find_first_of(result.labels) != std::string::npos;
      });
      if (next == operands.end()) --next;
      const Contraction::Operand factor = std::move(*next);
      operands.erase(next);
      std::string needed = terms.output;
      for (const Contraction::Operand& operand : operands) needed += operand.labels;
      result = contraction.multiply(factor, result, needed);
    }
    result = contraction.sum_all_but(result, terms.output);
    result = contraction.arrange(result, select(terms.output, result.labels, true));
    io.set_output(0, as_type(io, result.tensor, type).reshaped(io.output_shape(0)));
  }

 private:
  EinsumEquation equation_;
};

}  // namespace

void add_einsum_ops(Registry& ops) { ops.add<Einsum>("Einsum", since(12)).inputs(1, kAnyNumber); }

}  // namespace whimbrel
