// The operators that prepare numeric features. Most are a few standard ones.
#include <cmath>

#include "model/graph/builder.h"
#include "ops/ml/lookup.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

using Edges = std::vector<Edge*>;

Edge* to_float(Builder& graph, Edge* value) {
  return graph.add("Cast", {value}, {{"to", static_cast<int64_t>(ElementType::Float32)}});
}

// One value for each feature, or one for all.
template <class T>
Edge* per_feature(Builder& graph, const std::vector<T>& values, Edge* like) {
  const Tensor list = list_tensor(values);
  return graph.add("CastLike", {graph.constant(values.size() == 1 ? list.reshaped({}) : list), like});
}

Edges expand_scaler(Attributes& attributes, const Edges& inputs, Builder& graph) {
  Edge* x = inputs[0]->facts.type == ElementType::Float64 ? inputs[0] : to_float(graph, inputs[0]);
  Edge* centred = graph.add("Sub", {x, per_feature(graph, attributes.get("offset", Floats{0}), x)});
  return {to_float(graph, graph.add("Mul", {centred, per_feature(graph, attributes.get("scale", Floats{1}), x)}))};
}

Edges expand_binarizer(Attributes& attributes, const Edges& inputs, Builder& graph) {
  Edge* threshold = graph.constant(Tensor::from<double>({}, {attributes.get("threshold", 0.0F)}));
  return {graph.add("CastLike",
                    {graph.add("Greater", {graph.add("CastLike", {inputs[0], threshold}), threshold}), inputs[0]})};
}

Edges expand_imputer(Attributes& attributes, const Edges& inputs, Builder& graph) {
  Edge* x = inputs[0];
  const Floats floats = attributes.get<Floats>("imputed_value_floats", {});
  const Ints integers = attributes.get<Ints>("imputed_value_int64s", {});
  const float missing_float = attributes.get("replaced_value_float", 0.0F);
  const auto missing_integer = attributes.get<int64_t>("replaced_value_int64", 0);
  if (floats.empty() == integers.empty()) fail(ErrorCode::InvalidModel, "it must have one list of imputed values");
  Edge* marker =
      floats.empty() ? per_feature(graph, Ints{missing_integer}, x) : per_feature(graph, Floats{missing_float}, x);
  Edge* missing =
      !floats.empty() && std::isnan(missing_float) ? graph.add("IsNaN", {x}) : graph.add("Equal", {x, marker});
  return {graph.add("Where",
                    {missing, floats.empty() ? per_feature(graph, integers, x) : per_feature(graph, floats, x), x})};
}

Edges expand_normalizer(Attributes& attributes, const Edges& inputs, Builder& graph) {
  const auto norm = attributes.choice<int>("norm", {"MAX", "L1", "L2"});
  Edge* x = to_float(graph, inputs[0]);
  Edge* size = graph.add(norm == 0 ? "ReduceMax" : norm == 1 ? "ReduceL1" : "ReduceL2", {x, graph.ints({-1})});
  return {graph.add("Where", {graph.add("Equal", {size, graph.scalar_like(0, x)}), x, graph.add("Div", {x, size})})};
}

// Each input is cut or padded with zeros to its width.
Edges expand_feature_vectorizer(Attributes& attributes, const Edges& inputs, Builder& graph) {
  const auto widths = attributes.require<Ints>("inputdimensions");
  if (widths.size() != inputs.size())
    fail(ErrorCode::InvalidModel, "it has {} inputs, but {} widths", inputs.size(), widths.size());
  Edges parts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || widths[i] < 0)
      fail(ErrorCode::InvalidModel, "input {} is missing, or has a negative width", i);
    Edge* rows = graph.add("Flatten", {to_float(graph, inputs[i])}, {{"axis", inputs[i]->rank() == 1 ? 0 : 1}});
    Edge* padded = graph.add("Pad", {rows, graph.ints({0, 0, 0, widths[i]})});
    parts.push_back(graph.add("Slice", {padded, graph.ints({0}), graph.ints({widths[i]}), graph.ints({1})}));
  }
  return {graph.add("Concat", parts, {{"axis", 1}})};
}

class ArrayFeatureExtractor final : public Operator {
 public:
  explicit ArrayFeatureExtractor(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = shape_of_rank(io, 0, 1, kAnyNumber);
    shape.back() = product(io.shape(1));
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor& features = io.input(0);
    const int64_t width = features.shape().back();
    const Shape columns = io.input_ints(1);
    Tensor& out = io.output(0);
    const Mover mover(features, out);
    for (int64_t i = 0, count = std::ssize(columns); i < out.size(); ++i) {
      io.compute().check_stop_at(i);
      const int64_t column = columns[i % count];
      if (column < 0 || column >= width)
        fail(ErrorCode::InvalidArgument, "index {} is out of range for {} features", column, width);
      mover.copy(i / count * width + column, i);
    }
  }
};

}  // namespace

void add_feature_ops(Registry& ops) {
  ops.expand("ai.onnx.ml.Scaler", since(1), expand_scaler);
  ops.expand("ai.onnx.ml.Binarizer", since(1), expand_binarizer);
  ops.expand("ai.onnx.ml.Imputer", since(1), expand_imputer);
  ops.expand("ai.onnx.ml.Normalizer", since(1), expand_normalizer);
  ops.expand("ai.onnx.ml.FeatureVectorizer", since(1), expand_feature_vectorizer).inputs(1, kAnyNumber);
  ops.add<ArrayFeatureExtractor>("ai.onnx.ml.ArrayFeatureExtractor", since(1)).inputs(2).moves_data();
}

}  // namespace whimbrel
