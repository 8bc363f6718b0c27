#include "model/graph/builder.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

class NegativeLogLikelihoodLoss final : public Operator {
 public:
  explicit NegativeLogLikelihoodLoss(Attributes& attributes)
      : reduction_(attributes.choice<Reduction>("reduction", {"mean", "sum", "none"})),
        ignored_(attributes.find<int64_t>("ignore_index")) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims scores = shape_of_rank(io, 0, 2, INT_MAX);
    Dims shape = shape_of_rank(io, 1, io.rank(0) - 1);
    for (size_t i = 0; i < shape.size(); ++i)
      shape[i] = unify(shape[i], scores[i == 0 ? 0 : i + 1], "the sizes of the targets and the input");
    if (io.has_input(2)) unify(shape_of_rank(io, 2, 1)[0], scores[1], "the numbers of weights and of classes");
    io.set_shape(0, reduction_ == Reduction::None ? shape : Dims());
  }

  void run(Call& io) const override {
    const AxisSplit split = split_at(io.input(0).shape(), 1);
    const Tensor targets = index_input(io, 1);
    const Tensor weights = io.has_input(2) ? as_type(io, io.input(2), ElementType::Float64) : Tensor();
    with_type<float, double>(io.input(0).type(), [&]<class T>() {
      T* out = io.output<T>(0);
      double total = 0;
      double total_weight = 0;
      for (int64_t i = 0; i < targets.size(); ++i) {
        const int64_t target = targets.data<int64_t>()[i];
        double loss = 0;
        if (target != ignored_) {
          if (target < 0 || target >= split.length) index_out_of_range(target, split.length);
          const double weight = io.has_input(2) ? weights.data<double>()[target] : 1;
          loss = -weight * io.input<T>(0)[(i / split.inner * split.length + target) * split.inner + i % split.inner];
          total += loss;
          total_weight += weight;
        }
        if (reduction_ == Reduction::None) out[i] = static_cast<T>(loss);
      }
      if (reduction_ != Reduction::None)
        *out = static_cast<T>(reduction_ == Reduction::Sum ? total : total / total_weight);
    });
  }

 private:
  enum class Reduction { Mean, Sum, None };

  Reduction reduction_;
  std::optional<int64_t> ignored_;
};

std::vector<Edge*> cross_entropy(Attributes& attributes, const std::vector<Edge*>& inputs, Builder& graph) {
  std::vector<Attribute> settings{{"reduction", attributes.get<std::string>("reduction", "mean")}};
  if (const auto ignored = attributes.find<int64_t>("ignore_index")) settings.push_back({"ignore_index", *ignored});
  Edge* logarithms = graph.add("LogSoftmax", {inputs[0]}, {{"axis", 1}});
  return {graph.add("NegativeLogLikelihoodLoss", {logarithms, inputs[1], inputs[2]}, settings), logarithms};
}

}  // namespace

void add_loss_ops(Registry& ops) {
  ops.add<NegativeLogLikelihoodLoss>("NegativeLogLikelihoodLoss", since(12)).inputs(2, 3);
  ops.expand("SoftmaxCrossEntropyLoss", since(12), cross_entropy).inputs(2, 3);
}

}  // namespace whimbrel
