#include "ops/ml/scores.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/convert/convert.h"
#include "cpu/elementwise/spans.h"
#include "ops/math/reduce.h"
#include "ops/ml/lookup.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// Winitzki's approximation of the inverse error function, which is the one that ONNX's reference defines it by.
double probit(double probability) {
  constexpr double kA = 0.147;
  const double x = 2 * probability - 1;
  const double log = std::log(1 - x * x);
  const double centre = 2 / (std::numbers::pi * kA) + log / 2;
  return std::copysign(std::numbers::sqrt2 * std::sqrt(std::sqrt(centre * centre - log / kA) - centre), x);
}

void softmax(std::span<double> row, bool keeps_zeros) {
  const double top = row[largest(row)];
  double sum = 0;
  for (double& score : row) sum += score = keeps_zeros && std::abs(score) < 1e-7 ? 0 : std::exp(score - top);
  for (double& score : row) score = sum == 0 ? 1.0 / static_cast<double>(row.size()) : score / sum;
}

// Rows are short, so the exponentials of all of them are taken at once.
void softmax_of_rows(const Call& io, Tensor& scores) {
  const AxisSet classes{false, true};
  Tensor each_row = io.temporary(scores.type(), {scores.shape()[0], 1});
  reduce_axes(io, cpu::Reduction::Max, scores, classes, each_row);
  cpu::binary(cpu::BinaryOp::Sub, scores, each_row, scores, io.compute());
  cpu::apply(cpu::UnaryKind::Exp, scores, scores, io.compute());
  reduce_axes(io, cpu::Reduction::Sum, scores, classes, each_row);
  cpu::binary(cpu::BinaryOp::Div, scores, each_row, scores, io.compute());
}

}  // namespace

Dims feature_shape(const Inference& io) {
  const Dims shape = shape_of_rank(io, 0, 1, 2);
  return {shape.size() == 2 ? shape[0] : 1, shape.back()};
}

Tensor feature_rows(const Call& io, ElementType type) {
  const Tensor& given = io.input(0);
  const Shape shape{given.rank() == 2 ? given.shape()[0] : 1, given.shape().back()};
  return as_type(io, given, type).reshaped(shape);
}

PostTransform read_post_transform(Attributes& attributes) {
  return attributes.choice<PostTransform>("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

void apply(PostTransform transform, std::span<double> row) {
  if (transform == PostTransform::Softmax || transform == PostTransform::SoftmaxZero) {
    return softmax(row, transform == PostTransform::SoftmaxZero);
  }
  if (transform == PostTransform::None) return;
  for (double& score : row) score = transform == PostTransform::Probit ? probit(score) : 1 / (1 + std::exp(-score));
}

void write_scores(Call& io, int output, Tensor& scores, PostTransform transform) {
  if (!io.has_output(output)) return;
  const std::span all = scores.values<double>();
  if (transform == PostTransform::Logistic) {
    cpu::activate({cpu::ActivationKind::Sigmoid}, all.data(), all.data(), scores.size());
  } else if (transform == PostTransform::Softmax && scores.shape()[0] >= 8) {
    softmax_of_rows(io, scores);
  } else if (transform != PostTransform::None) {
    for (int64_t row = 0; row < scores.shape()[0]; ++row) apply(transform, row_of(scores, row));
  }
  cpu::convert(scores, io.output(output), io.compute());
}

Tensor read_labels(Attributes& attributes, std::string_view integers_name) {
  const Tensor integers = list_tensor(attributes.get<Ints>(integers_name, {}));
  const Tensor strings = list_tensor(attributes.get<Strings>("classlabels_strings", {}));
  if ((integers.size() == 0) == (strings.size() == 0)) {
    fail(ErrorCode::InvalidModel, "it must have one of the attributes '{}' and 'classlabels_strings'", integers_name);
  }
  return strings.size() > 0 ? strings : integers;
}

void infer_classification(Inference& io, const Tensor& labels, int64_t columns) {
  io.set_type(0, labels.type());
  io.set_type(1, ElementType::Float32);
  const Dim rows = feature_shape(io)[0];
  io.set_shape(0, {rows});
  io.set_shape(1, {rows, columns});
}

void infer_regression(Inference& io, int64_t columns) {
  io.set_type(0, ElementType::Float32);
  io.set_shape(0, {feature_shape(io)[0], columns});
}

void write_labels(Call& io, const Tensor& labels, FunctionRef<int64_t(int64_t)> winner) {
  if (!io.has_output(0)) return;
  Tensor& out = io.output(0);
  const Mover mover(labels, out);
  for (int64_t row = 0; row < out.size(); ++row) mover.copy(winner(row), row);
}

std::span<double> row_of(Tensor& matrix, int64_t row) {
  return matrix.values<double>().subspan(row * matrix.shape()[1], matrix.shape()[1]);
}

int64_t largest(std::span<const double> row) { return std::max_element(row.begin(), row.end()) - row.begin(); }

void expect_values(std::string_view attribute, size_t actual, size_t wanted) {
  if (actual != wanted)
    fail(ErrorCode::InvalidModel, "attribute '{}' has {} values, but must have {}", attribute, actual, wanted);
}

}  // namespace whimbrel
