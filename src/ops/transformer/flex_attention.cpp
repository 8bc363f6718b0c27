// FlexAttention's subgraphs see the whole tensor of scores, so it is written out around them.
#include "model/graph/builder.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

constexpr const char* kScoreMod = "score_mod";
constexpr const char* kProbMod = "prob_mod";

// Passes its input through its one graph attribute, which must keep the shape.
class Modify final : public Operator {
 public:
  explicit Modify(Attributes& attributes) : name_(attributes.find_graph(kScoreMod) ? kScoreMod : kProbMod) {
    const auto body = attributes.require_graph(name_);
    if (body.inputs != 1 || body.outputs != 1) {
      fail(ErrorCode::InvalidModel, "'{}' has {} inputs and {} outputs, but must have one of each", name_, body.inputs,
           body.outputs);
    }
  }

  void infer(Inference& io) const override {
    io.set(0, io.facts(0));
    io.subgraph(name_, {io.facts(0)});
  }

  void prepare(Preparation& load) override { body_ = load.subgraph(name_); }

  void run(Call& io) const override {
    const Shape shape = io.input(0).shape();
    const ElementType type = io.input(0).type();
    Value input = io.take(0);
    Value result;
    body_->run(io, {&input, 1}, {&result, 1});
    if (result.tensor().shape() != shape) {
      fail(ErrorCode::InvalidArgument, "'{}' turns shape {} into {}, but must keep it", name_, shape,
           result.tensor().shape());
    }
    io.set_output(0, as_type(io, result.tensor(), type));
  }

 private:
  const char* name_;
  std::shared_ptr<const Subgraph> body_;
};

Edge* modified(const Node& flex, const char* name, Edge* value, Builder& graph) {
  const Attribute* body = flex.find(name);
  if (body == nullptr) return value;
  std::vector<Edge*> inputs{value};
  inputs.insert(inputs.end(), flex.inputs().end() - flex.captures, flex.inputs().end());
  Edge* result = graph.add("whimbrel.Modify", inputs, {*body});
  result->producer->captures = flex.captures;
  return result;
}

std::vector<Edge*> expand_flex_attention(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  const std::optional<float> scale = attributes.find<float>("scale");
  const bool modifies_scores = attributes.find_graph(kScoreMod).has_value();
  const bool modifies_weights = attributes.find_graph(kProbMod).has_value();
  const ElementType precision = attributes.get(
      "softmax_precision", in[0]->facts.type == ElementType::Float64 ? ElementType::Float64 : ElementType::Float32);
  attributes.expect_all_read();
  if (!modifies_scores && !modifies_weights) {
    return {graph.add("Attention", in, scale ? std::vector<Attribute>{{"scale", *scale}} : std::vector<Attribute>())};
  }

  const auto sizes = [&](Edge* value, int64_t start, int64_t end) {
    return graph.add("Shape", {value}, {{"start", start}, {"end", end}});
  };
  const auto reshaped = [&](Edge* value, const std::vector<Edge*>& parts) {
    return graph.add("Reshape", {value, graph.add("Concat", parts, {{"axis", 0}})}, {{"allowzero", 1}});
  };
  const auto precise = [&](Edge* value) {
    return graph.add("Cast", {value}, {{"to", static_cast<int64_t>(precision)}});
  };
  // The heads that share their keys are multiplied as the rows of one.
  Edge* group = graph.add("Div", {sizes(in[0], 1, 2), sizes(in[1], 1, 2)});
  Edge* rows = graph.add("Mul", {group, sizes(in[0], 2, 3)});
  const auto product = [&](Edge* a, Edge* b) {
    Edge* grouped = reshaped(a, {sizes(in[1], 0, 2), rows, sizes(a, 3, 4)});
    return reshaped(graph.add("MatMul", {grouped, b}), {sizes(in[0], 0, 3), sizes(b, 3, 4)});
  };

  Edge* scores = precise(product(in[0], graph.add("Transpose", {in[1]}, {{"perm", Ints{0, 1, 3, 2}}})));
  scores = scale ? graph.add("Mul", {scores, graph.scalar_like(*scale, scores)})
                 : graph.add("Div", {scores, graph.add("Sqrt", {precise(sizes(in[0], 3, 4))})});
  const Node& node = attributes.whole_node();
  Edge* weights = modified(node, kProbMod, graph.add("Softmax", {modified(node, kScoreMod, scores, graph)}), graph);
  return {graph.add("CastLike", {product(weights, precise(in[2])), in[2]})};
}

}  // namespace

void add_flex_attention_ops(Registry& ops) {
  ops.expand("ai.onnx.preview.FlexAttention", since(1), expand_flex_attention).inputs(3);
  ops.add<Modify>("whimbrel.Modify", since(1)).dynamic();
}

}  // namespace whimbrel
