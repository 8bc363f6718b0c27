// Linear models and support vector machines.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/vectorize.h"
#include "cpu/elementwise/spans.h"
#include "cpu/move/walk.h"
#include "cpu/plain/plain.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// Compares each row of features with each of some vectors. The linear kernel makes it a linear model.
class Kernel {
 public:
  enum class Kind { Linear, Polynomial, Rbf, Sigmoid };

  Kernel(const Floats& vectors, int64_t count, std::string_view attribute)
      : vectors_(vectors.begin(), vectors.end()), count_(count) {
    if (count < 1 || vectors_.empty() || std::ssize(vectors_) % count != 0) {
      fail(ErrorCode::InvalidModel, "attribute '{}' has {} values, which do not make {} rows", attribute,
           vectors_.size(), count);
    }
  }

  void read_kind(Attributes& attributes) {
    kind_ = attributes.choice<Kind>("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
    const Floats parameters = attributes.get("kernel_params", Floats(3));
    expect_values("kernel_params", parameters.size(), 3);
    std::tie(gamma_, offset_, degree_) = std::tuple(parameters[0], parameters[1], parameters[2]);
  }

  int64_t count() const { return count_; }
  void check(const Inference& io) const {
    unify(feature_shape(io)[1], width(), "the numbers of features in the input and in the model");
  }

  // Calls finish(row, values, scores) with the row's value for each vector, and returns the scores.
  Tensor apply(const Call& io, int64_t columns,
               FunctionRef<void(int64_t, std::span<const double>, std::span<double>)> finish) const {
    Tensor features = feature_rows(io, ElementType::Float64);
    Tensor scores = io.temporary(ElementType::Float64, {features.shape()[0], columns});
    const int64_t block = std::clamp<int64_t>(kMostValues / count_, 6, 96);
    const int64_t grain = block * cpu::rows_per_grain(block * std::ssize(vectors_));
    const Compute serial = io.compute().serial();
    io.compute().parallel_ranges(features.shape()[0], grain, [&](int64_t first, int64_t end, int) {
      const Scratch<double> values = serial.scratch<double>(std::min(block, end - first) * count_);
      for (; first < end; first += block) {
        const int64_t rows = std::min(block, end - first);
        compare(row_of(features, first).data(), rows, values.data(), serial);
        for (int64_t i = 0; i < rows; ++i)
          finish(first + i, values.span().subspan(i * count_, count_), row_of(scores, first + i));
      }
    });
    return scores;
  }

 private:
  // Of a block of rows, so that they stay in L2.
  static constexpr int64_t kMostValues = 16384;

  int64_t width() const { return std::ssize(vectors_) / count_; }

  void compare(const double* features, int64_t rows, double* values, const Compute& compute) const {
    cpu::plain_product({ElementType::Float64,
                        {features, width(), 1},
                        {vectors_.data(), 1, width()},
                        values,
                        rows,
                        count_,
                        width(),
                        kind_ == Kind::Rbf},
                       compute);
    if (kind_ == Kind::Linear) return;
    const int64_t count = rows * count_;
    const double slope = kind_ == Kind::Rbf ? -gamma_ : gamma_;
    const double offset = kind_ == Kind::Rbf ? 0 : offset_;
    WHIMBREL_VECTORIZE
    for (int64_t i = 0; i < count; ++i) values[i] = slope * values[i] + offset;
    if (kind_ == Kind::Rbf) return cpu::double_span(cpu::UnaryKind::Exp)(values, values, count);
    if (kind_ == Kind::Sigmoid) return cpu::activate({cpu::ActivationKind::Tanh}, values, values, count);
    if (degree_ == 2 || degree_ == 3)
      return cpu::double_span(degree_ == 2 ? cpu::UnaryKind::Square : cpu::UnaryKind::Cube)(values, values, count);
    std::transform(values, values + count, values, [&](double base) { return std::pow(base, degree_); });
  }

  std::vector<double> vectors_;
  int64_t count_;
  Kind kind_ = Kind::Linear;
  double gamma_ = 0;
  double offset_ = 0;
  double degree_ = 0;
};

double weighted_sum(const double* values, const float* weights, int64_t count) {
  double sum = 0;
  WHIMBREL_VECTORIZE_SUM
  for (int64_t i = 0; i < count; ++i) sum += values[i] * weights[i];
  return sum;
}

Floats read_intercepts(Attributes& attributes, int64_t count) {
  Floats intercepts = attributes.get("intercepts", Floats(count));
  expect_values("intercepts", intercepts.size(), count);
  return intercepts;
}

class LinearRegressor final : public Operator {
 public:
  explicit LinearRegressor(Attributes& attributes)
      : kernel_(attributes.require<Floats>("coefficients"), attributes.get<int64_t>("targets", 1), "coefficients"),
        intercepts_(read_intercepts(attributes, kernel_.count())),
        transform_(read_post_transform(attributes)) {}

  void infer(Inference& io) const override {
    infer_regression(io, kernel_.count());
    kernel_.check(io);
  }

  void run(Call& io) const override {
    Tensor scores =
        kernel_.apply(io, kernel_.count(), [&](int64_t, std::span<const double> values, std::span<double> row) {
          std::transform(values.begin(), values.end(), intercepts_.begin(), row.begin(), std::plus());
        });
    write_scores(io, 0, scores, transform_);
  }

 private:
  Kernel kernel_;
  Floats intercepts_;
  PostTransform transform_;
};

class LinearClassifier final : public Operator {
 public:
  explicit LinearClassifier(Attributes& attributes)
      : labels_(read_labels(attributes, "classlabels_ints")),
        intercepts_(attributes.get("intercepts", Floats(labels_.size()))),
        kernel_(attributes.require<Floats>("coefficients"), std::ssize(intercepts_), "coefficients"),
        transform_(read_post_transform(attributes)) {
    attributes.ignore({"multi_class"});
    if (!scores_second_class_only()) expect_values("intercepts", intercepts_.size(), labels_.size());
  }

  void infer(Inference& io) const override {
    infer_classification(io, labels_, labels_.size());
    kernel_.check(io);
  }

  void run(Call& io) const override {
    Tensor scores =
        kernel_.apply(io, labels_.size(), [&](int64_t, std::span<const double> values, std::span<double> row) {
          std::transform(values.begin(), values.end(), intercepts_.begin(), row.end() - std::ssize(values),
                         std::plus());
          if (scores_second_class_only()) row[0] = -row[1];
        });
    write_labels(io, labels_, [&](int64_t row) { return largest(row_of(scores, row)); });
    write_scores(io, 1, scores, transform_);
  }

 private:
  bool scores_second_class_only() const { return labels_.size() == 2 && intercepts_.size() == 1; }

  Tensor labels_;
  Floats intercepts_;
  Kernel kernel_;
  PostTransform transform_;
};

// Without support vectors, the coefficients are `rows` vectors themselves.
Kernel read_svm_kernel(Attributes& attributes, int64_t supports, int64_t rows) {
  const char* name = supports > 0 ? "support_vectors" : "coefficients";
  attributes.ignore({"support_vectors"});
  Kernel kernel(attributes.require<Floats>(name), supports > 0 ? supports : rows, name);
  supports > 0 ? kernel.read_kind(attributes) : attributes.ignore({"kernel_type", "kernel_params"});
  return kernel;
}

class SvmRegressor final : public Operator {
 public:
  explicit SvmRegressor(Attributes& attributes)
      : supports_(attributes.get<int64_t>("n_supports", 0)),
        kernel_(read_svm_kernel(attributes, supports_, 1)),
        coefficients_(supports_ > 0 ? attributes.require<Floats>("coefficients") : Floats{1}),
        rho_(attributes.require<Floats>("rho")),
        one_class_(attributes.get("one_class", false)),
        transform_(read_post_transform(attributes)) {
    expect_values("coefficients", coefficients_.size(), kernel_.count());
    expect_values("rho", rho_.size(), 1);
  }

  void infer(Inference& io) const override {
    infer_regression(io, 1);
    kernel_.check(io);
  }

  void run(Call& io) const override {
    Tensor scores = kernel_.apply(io, 1, [&](int64_t, std::span<const double> values, std::span<double> row) {
      const double score = weighted_sum(values.data(), coefficients_.data(), kernel_.count()) + rho_[0];
      row[0] = !one_class_ ? score : score > 0 ? 1 : -1;
    });
    write_scores(io, 0, scores, transform_);
  }

 private:
  int64_t supports_;
  Kernel kernel_;
  Floats coefficients_;
  Floats rho_;
  bool one_class_;
  PostTransform transform_;
};

// Class probabilities from the chance wins[i * n + j] that class i beats class j, by the second method of Wu, Lin and
// Weng (2004). The stopping rule is the one that the models were calibrated with.
void couple_pairs(const std::vector<double>& wins, std::span<double> chances) {
  const size_t n = chances.size();
  std::vector<double> form(n * n);
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = 0; j < n; ++j) {
      if (i == j) continue;
      form[i * n + i] += wins[j * n + i] * wins[j * n + i];
      form[i * n + j] = -wins[j * n + i] * wins[i * n + j];
    }
  }
  std::fill(chances.begin(), chances.end(), 1.0 / static_cast<double>(n));
  // At the optimum every class has the same gradient, which is their weighted mean.
  const auto gradient = [&](size_t i) {
    return std::transform_reduce(chances.begin(), chances.end(), &form[i * n], 0.0);
  };
  const auto mean_gradient = [&] {
    double mean = 0;
    for (size_t i = 0; i < n; ++i) mean += chances[i] * gradient(i);
    return mean;
  };
  for (int sweep = 0; sweep < 100; ++sweep) {
    const double mean = mean_gradient();
    double worst = 0;
    for (size_t i = 0; i < n; ++i) worst = std::max(worst, std::abs(gradient(i) - mean));
    if (worst < 0.005 / static_cast<double>(n)) return;
    for (size_t i = 0; i < n; ++i) {
      const double step = (mean_gradient() - gradient(i)) / form[i * n + i];
      chances[i] += step;
      for (double& chance : chances) chance /= 1 + step;
    }
  }
}

class SvmClassifier final : public Operator {
 public:
  explicit SvmClassifier(Attributes& attributes)
      : labels_(read_labels(attributes, "classlabels_ints")),
        classes_(labels_.size()),
        starts_(read_starts(attributes)),
        kernel_(read_svm_kernel(attributes, starts_.back(), classes_)),
        coefficients_(attributes.require<Floats>("coefficients")),
        rho_(attributes.require<Floats>("rho")),
        slopes_(attributes.get<Floats>("prob_a", {})),
        offsets_(attributes.get<Floats>("prob_b", {})),
        transform_(read_post_transform(attributes)) {
    if (rho_.empty()) fail(ErrorCode::InvalidModel, "attribute 'rho' is empty");
    if (!is_pairwise()) return;
    expect_values("vectors_per_class", starts_.size() - 1, classes_);
    expect_values("coefficients", coefficients_.size(), (classes_ - 1) * starts_.back());
    expect_values("rho", rho_.size(), classes_ * (classes_ - 1) / 2);
    if (!slopes_.empty()) expect_values("prob_a", slopes_.size(), rho_.size());
    expect_values("prob_b", offsets_.size(), slopes_.size());
  }

  void infer(Inference& io) const override {
    infer_classification(io, labels_, columns());
    kernel_.check(io);
  }

  void run(Call& io) const override {
    const Scratch<int64_t> winners =
        io.compute().scratch<int64_t>(io.input(0).rank() == 2 ? io.input(0).shape()[0] : 1);
    Tensor scores =
        kernel_.apply(io, columns(), [&](int64_t index, std::span<const double> values, std::span<double> row) {
          if (!is_pairwise())
            std::transform(values.begin(), values.end(), row.begin(), [&](double dot) { return dot + rho_[0]; });
          winners[index] = is_pairwise() ? vote_one_vs_one(values, row) : largest(row);
        });
    write_labels(io, labels_, [&](int64_t row) { return winners[row]; });
    write_scores(io, 1, scores, transform_);
  }

 private:
  // Where each class's support vectors start, and where the last ends.
  static Ints read_starts(Attributes& attributes) {
    Ints starts{0};
    for (const int64_t count : attributes.get<Ints>("vectors_per_class", {})) {
      if (count < 0 || count > INT32_MAX)
        fail(ErrorCode::InvalidModel, "attribute 'vectors_per_class' holds {}", count);
      starts.push_back(starts.back() + count);
    }
    return starts;
  }

  bool is_pairwise() const { return starts_.back() > 0; }
  int64_t columns() const { return is_pairwise() && slopes_.empty() && classes_ > 2 ? std::ssize(rho_) : classes_; }

  // One-vs-one voting. Writes the margins or the probabilities, and returns the class with the most votes.
  int64_t vote_one_vs_one(std::span<const double> values, std::span<double> scores) const {
    const auto support = [&](int64_t own, int64_t coefficient_row) {
      return weighted_sum(values.data() + starts_[own],
                          coefficients_.data() + coefficient_row * starts_.back() + starts_[own],
                          starts_[own + 1] - starts_[own]);
    };
    detail::InlineVector<double, 16> votes(classes_, 0);
    std::vector<double> wins(slopes_.empty() ? 0 : classes_ * classes_);
    for (int64_t i = 0, pair = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j, ++pair) {
        const double margin = support(i, j - 1) + support(j, i) + rho_[pair];
        ++votes[margin > 0 ? i : j];
        if (slopes_.empty()) {
          scores[classes_ == 2 ? 1 : pair] = margin;
          if (classes_ == 2) scores[0] = -margin;
          continue;
        }
        wins[i * classes_ + j] =
            std::clamp(1 / (1 + std::exp(slopes_[pair] * margin + offsets_[pair])), 1e-7, 1 - 1e-7);
        wins[j * classes_ + i] = 1 - wins[i * classes_ + j];
      }
    }
    if (!slopes_.empty()) couple_pairs(wins, scores);
    return largest({votes.data(), votes.size()});
  }

  Tensor labels_;
  int64_t classes_;
  Ints starts_;
  Kernel kernel_;
  Floats coefficients_;
  Floats rho_;
  Floats slopes_;
  Floats offsets_;
  PostTransform transform_;
};

}  // namespace

void add_linear_model_ops(Registry& ops) {
  ops.add<LinearRegressor>("ai.onnx.ml.LinearRegressor", since(1));
  ops.add<LinearClassifier>("ai.onnx.ml.LinearClassifier", since(1));
  ops.add<SvmRegressor>("ai.onnx.ml.SVMRegressor", since(1));
  ops.add<SvmClassifier>("ai.onnx.ml.SVMClassifier", since(1));
}

}  // namespace whimbrel
