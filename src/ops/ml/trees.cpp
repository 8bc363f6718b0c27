#include <algorithm>
#include <array>

#include "ops/ml/forest_reader.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"

namespace whimbrel {
namespace {

using cpu::Forest;

class ForestOperator : public Operator {
 protected:
  explicit ForestOperator(Forest forest) : forest_(std::move(forest)) { forest_.finish(); }

  void check_width(const Inference& io) const {
    const Dim width = feature_shape(io)[1];
    if (width.is_number() && width.number() < forest_.width) {
      fail(ErrorCode::InvalidArgument, "the trees read {} features, but the input has {}", forest_.width, width);
    }
  }

  Tensor scores(const Call& io) const {
    const Tensor features = feature_rows(io, ElementType::Float64);
    const int64_t rows = features.shape()[0];
    Tensor result = io.temporary(ElementType::Float64, {rows, forest_.targets});
    forest_.evaluate(features.data<double>(), rows, features.shape()[1], result.data<double>(), io.compute());
    for (int64_t i = 0; !base_.empty() && i < result.size(); ++i)
      result.data<double>()[i] += base_[i % forest_.targets];
    return result;
  }

  Forest forest_;
  // One for each target, or none.
  std::vector<double> base_;
  PostTransform transform_ = PostTransform::None;
};

int64_t read_targets(Attributes& attributes) {
  const auto targets = attributes.get<int64_t>("n_targets", 1);
  if (targets < 1) fail(ErrorCode::InvalidModel, "attribute 'n_targets' is {}, but must be at least 1", targets);
  return targets;
}

template <class Enum>
Enum read_numbered(Attributes& attributes, std::string_view name, Enum fallback, Enum last) {
  const auto number = attributes.get(name, static_cast<int64_t>(fallback));
  if (number < 0 || number > static_cast<int64_t>(last)) {
    fail(ErrorCode::InvalidModel, "attribute '{}' is {}, but must be from 0 to {}", name, number,
         static_cast<int>(last));
  }
  return static_cast<Enum>(number);
}

class TreeEnsemble final : public ForestOperator {
 public:
  explicit TreeEnsemble(Attributes& attributes)
      : ForestOperator(read_indexed_forest(attributes, read_targets(attributes))) {
    forest_.aggregate = read_numbered(attributes, "aggregate_function", Forest::Aggregate::Sum, Forest::Aggregate::Max);
    transform_ = read_numbered(attributes, "post_transform", PostTransform::None, PostTransform::Probit);
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, {feature_shape(io)[0], forest_.targets});
    check_width(io);
  }

  void run(Call& io) const override {
    Tensor result = scores(io);
    write_scores(io, 0, result, transform_);
  }
};

class TreeEnsembleRegressor final : public ForestOperator {
 public:
  explicit TreeEnsembleRegressor(Attributes& attributes)
      : ForestOperator(read_listed_forest(attributes, "target_", read_targets(attributes))) {
    using Aggregate = Forest::Aggregate;
    forest_.aggregate =
        std::array{Aggregate::Sum, Aggregate::Average, Aggregate::Min,
                   Aggregate::Max}[attributes.choice<size_t>("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
    transform_ = read_post_transform(attributes);
    base_ = read_numbers(attributes, "base_values");
    if (!base_.empty()) expect_values("base_values", base_.size(), forest_.targets);
  }

  void infer(Inference& io) const override {
    infer_regression(io, forest_.targets);
    check_width(io);
  }

  void run(Call& io) const override {
    Tensor result = scores(io);
    write_scores(io, 0, result, transform_);
  }
};

class TreeEnsembleClassifier final : public ForestOperator {
 public:
  explicit TreeEnsembleClassifier(Attributes& attributes)
      : TreeEnsembleClassifier(attributes, read_labels(attributes, "classlabels_int64s")) {}

  void infer(Inference& io) const override {
    infer_classification(io, labels_, labels_.size());
    check_width(io);
  }

  void run(Call& io) const override {
    Tensor result = scores(io);
    for (int64_t row = 0; complement_ && row < result.shape()[0]; ++row) {
      const std::span pair = row_of(result, row);
      pair[0] = *complement_ - pair[1];
    }
    for (int64_t row = 0; row < result.shape()[0]; ++row) {
      apply(transform_, row_of(result, row));
      for (double& score : row_of(result, row)) score = static_cast<float>(score);
    }
    // The label follows the scores as they are returned, and the first class wins a tie.
    write_labels(io, labels_, [&](int64_t row) { return largest(row_of(result, row)); });
    write_scores(io, 1, result, PostTransform::None);
  }

 private:
  TreeEnsembleClassifier(Attributes& attributes, Tensor labels)
      : ForestOperator(read_listed_forest(attributes, "class_", labels.size())), labels_(std::move(labels)) {
    transform_ = read_post_transform(attributes);
    base_ = read_numbers(attributes, "base_values");
    std::vector<Forest::Vote>& votes = forest_.votes;
    const auto for_one_class = [&](const Forest::Vote& vote) { return vote.target == votes.front().target; };
    if (labels_.size() == 2 && std::all_of(votes.begin(), votes.end(), for_one_class)) {
      // Converters score only the positive class, whichever number they give it: as a probability, or as a margin.
      const bool positive =
          std::none_of(votes.begin(), votes.end(), [](const Forest::Vote& vote) { return vote.weight < 0; });
      complement_ = positive && transform_ != PostTransform::Logistic ? 1 : 0;
      for (Forest::Vote& vote : votes) vote.target = 1;
      if (base_.size() == 1) base_.push_back(base_[0]);
    }
    if (!base_.empty()) expect_values("base_values", base_.size(), forest_.targets);
  }

  Tensor labels_;
  // Where only the second class is scored: what the two scores add up to.
  std::optional<double> complement_;
};

}  // namespace

void add_tree_ops(Registry& ops) {
  ops.add<TreeEnsemble>("ai.onnx.ml.TreeEnsemble", since(5));
  ops.add<TreeEnsembleRegressor>("ai.onnx.ml.TreeEnsembleRegressor", since(1));
  ops.add<TreeEnsembleClassifier>("ai.onnx.ml.TreeEnsembleClassifier", since(1));
}

}  // namespace whimbrel
