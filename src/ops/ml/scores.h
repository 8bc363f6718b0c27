#pragma once

#include <span>

#include "ops/operator.h"

// What the classifiers and regressors share: rows of features in, and scores and labels out.
namespace whimbrel {

// Input 0 as [rows, features]. A vector is one row.
Dims feature_shape(const Inference& io);
Tensor feature_rows(const Call& io, ElementType type);

// Numbered as in TreeEnsemble.
enum class PostTransform { None, Softmax, Logistic, SoftmaxZero, Probit };

PostTransform read_post_transform(Attributes& attributes);
void apply(PostTransform transform, std::span<double> row);

// Transforms each row of float64 scores, and converts them into an output.
void write_scores(Call& io, int output, Tensor& scores, PostTransform transform);

// Whichever of the two attributes is given.
Tensor read_labels(Attributes& attributes, std::string_view integers_name);

// For outputs 0 and 1: a label, and `columns` scores, for each row.
void infer_classification(Inference& io, const Tensor& labels, int64_t columns);
void infer_regression(Inference& io, int64_t columns);

// Writes label `winner(row)` for each row to output 0.
void write_labels(Call& io, const Tensor& labels, FunctionRef<int64_t(int64_t)> winner);

// A row of a float64 matrix.
std::span<double> row_of(Tensor& matrix, int64_t row);
int64_t largest(std::span<const double> row);

// Throws InvalidModel unless an attribute's list has the length that the others imply.
void expect_values(std::string_view attribute, size_t actual, size_t wanted);

}  // namespace whimbrel
