#include <algorithm>

#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"
#include "passes/match/pattern.h"

namespace whimbrel {
namespace {

// Longer rows than any model has; it bounds the scale that a fusion makes.
constexpr int64_t kWidest = 1 << 20;

bool is_mean_of_rows(const Node* mean) {
  const std::optional<Ints> axes = ints_argument(*mean, "axes", 1);
  const int rank = mean->input(0)->rank();
  return mean->attribute<int64_t>("keepdims", 1) != 0 && (axes == Ints{-1} || axes == Ints{rank - 1});
}

// The length of a tensor's rows, or 0 if it is not known.
int64_t row_length(const Edge* edge) {
  if (edge->rank() < 1 || !edge->facts.shape->back().is_number()) return 0;
  return edge->facts.shape->back().number() <= kWidest ? edge->facts.shape->back().number() : 0;
}

// x / sqrt(mean(x * x) + epsilon), however it is spelt.
struct RootMeanSquare {
  explicit RootMeanSquare(const Pattern& x) : mean(op("ReduceMean", {op("Pow", {x, 2}) | x * x})), whole(any()) {
    const Pattern root = op("Sqrt", {mean + epsilon});
    whole = x / root | x * (op("Reciprocal", {root}) | 1 / root | op("Pow", {mean + epsilon, -0.5}));
  }

  Edge* emit(const Match& match, std::string op, Edge* input) const {
    const int64_t length = row_length(input);
    if (length == 0 || !is_mean_of_rows(match.node(mean))) return nullptr;
    Edge* ones = match.builder().constant(Tensor::from({length}, Floats(length, 1)));
    return match.emit(std::move(op), {input, ones}, {{"epsilon", match.value(epsilon)}});
  }

  Pattern epsilon = number();
  Pattern mean;
  Pattern whole;
};

// Emits InstanceNormalization, for a normalisation over the positions of each channel whose count is dynamic.
Edge* emit_instance_norm(const Match& match, const RootMeanSquare& centred, const Node* mean, Edge* input) {
  const int rank = input->rank();
  if (rank < 3 || !(*input->facts.shape)[1].is_number()) return nullptr;
  const int64_t channels = (*input->facts.shape)[1].number();
  const auto is_mean_of_positions = [&](const Node* node) {
    std::optional<Ints> axes = ints_argument(*node, "axes", 1);
    if (!axes || axes->size() != rank - 2 || node->attribute<int64_t>("keepdims", 1) == 0) return false;
    for (int64_t& axis : *axes) axis += axis < 0 ? rank : 0;
    std::sort(axes->begin(), axes->end());
    return axes->front() == 2 && axes->back() == rank - 1 &&
           std::adjacent_find(axes->begin(), axes->end()) == axes->end();
  };
  if (channels == 0 || channels > kWidest || !is_mean_of_positions(mean) ||
      !is_mean_of_positions(match.node(centred.mean)))
    return nullptr;
  const auto filled = [&](float value) {
    return match.builder().constant(Tensor::from({channels}, Floats(channels, value)));
  };
  return match.emit("InstanceNormalization", {input, filled(1), filled(0)},
                    {{"epsilon", match.value(centred.epsilon)}});
}

// Whether a constant has one value for each element of the normalised rows.
bool fits_rows(const Edge* weights, const Node& norm) {
  const Edge* input = norm.input(0);
  const auto axis = norm.attribute<int64_t>("axis", -1);
  if (!is_float(weights) || !weights->constant || (axis != -1 && axis != input->rank() - 1)) return false;
  const int64_t length = row_length(input);
  return length > 0 && weights->rank() <= input->rank() && weights->constant->size() == length &&
         row_length(weights) == length;
}

Edge* as_row(const Match& match, const Edge* weights) {
  return match.builder().constant(weights->constant->tensor().reshaped({weights->constant->size()}));
}

bool all_ones(const Edge* edge) {
  if (!is_float(edge) || !edge->constant) return false;
  const std::span values = edge->constant->tensor().values<float>();
  return std::all_of(values.begin(), values.end(), [](float value) { return value == 1; });
}

void absorb_scale(Graph& graph, const char* name) {
  const Pattern norm = op(name, {});
  const Pattern scale = any();
  rewrite(graph, norm * scale, [&](const Match& match) -> Edge* {
    const Node& node = *match.node(norm);
    if (node.input(2) != nullptr || !all_ones(node.input(1)) || !fits_rows(match[scale], node)) return nullptr;
    return match.emit(name, {node.input(0), as_row(match, match[scale])}, node.attributes);
  });
}

void absorb_bias(Graph& graph) {
  const Pattern norm = op("LayerNormalization", {});
  const Pattern bias = any();
  rewrite(graph, norm + bias, [&](const Match& match) -> Edge* {
    const Node& node = *match.node(norm);
    if (node.input(2) != nullptr || !fits_rows(match[bias], node)) return nullptr;
    return match.emit(node.op, {node.input(0), node.input(1), as_row(match, match[bias])}, node.attributes);
  });
}

}  // namespace

void fuse_normalizations(Graph& graph, const Registry& /*operators*/) {
  const Pattern x = any();
  const Pattern mean = op("ReduceMean", {x});
  const RootMeanSquare centred(x - mean);
  rewrite(graph, centred.whole, [&](const Match& match) {
    Edge* rows = is_mean_of_rows(match.node(mean)) ? centred.emit(match, "LayerNormalization", match[x]) : nullptr;
    return rows != nullptr ? rows : emit_instance_norm(match, centred, match.node(mean), match[x]);
  });
  const RootMeanSquare plain(x);
  rewrite(graph, plain.whole, [&](const Match& match) { return plain.emit(match, "RMSNormalization", match[x]); });

  absorb_scale(graph, "LayerNormalization");
  absorb_scale(graph, "RMSNormalization");
  absorb_bias(graph);
}

}  // namespace whimbrel
