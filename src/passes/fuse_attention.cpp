#include <cmath>

#include "passes/edges.h"
#include "passes/passes.h"
#include "passes/pattern.h"

namespace whimbrel {
namespace {

constexpr int kHighestRank = 4;

// A factor of one of the two products, with the scalings and the transposition that lead up to it.
struct Operand {
  Pattern value = any();
  Pattern early_scale = number();
  Pattern transpose = op("Transpose", {early_scale * value});
  Pattern scale = number();
  Pattern whole = scale * (transpose | value);

  float factor(const Match& match) const { return match.value(scale) * match.value(early_scale); }

  std::optional<Ints> order(const Match& match) const {
    const Node* node = match.node(transpose);
    return node != nullptr ? permutation_of(*node) : Ints();
  }
};

bool is_over_last_axis(const Node& softmax, int rank) {
  const auto axis = softmax.attribute<int64_t>("axis", softmax.opset >= 13 ? -1 : 1);
  return axis == -1 || axis == rank - 1;
}

void fuse_products(Graph& graph) {
  const Operand q;
  const Operand k;
  const Operand v;
  const Pattern scale = number();
  const Pattern keep = any();
  const Pattern fill = number();
  const Pattern mask = any();

  const Pattern scores = scale * op("MatMul", {q.whole, k.whole});
  const Pattern filled = op("Where", {keep, fill, scores});
  const Pattern selected = op("Where", {keep, scores, fill}) | filled | scores;
  const Pattern softmax = op("Softmax", {(selected + mask) | selected});
  // PyTorch turns the rows that are masked throughout into zeros.
  const Pattern guarded = op("Where", {op("IsNaN", {softmax}), 0, softmax});

  rewrite(graph, op("MatMul", {guarded | softmax, v.whole}), [&](const Match& match) -> Edge* {
    const int rank = match[q.value]->rank();
    if (rank < 2 || rank > kHighestRank || !is_over_last_axis(*match.node(softmax), rank)) return nullptr;
    for (const Operand* operand : {&q, &k, &v}) {
      const Edge* value = match[operand->value];
      if (!is_float(value) || value->rank() != rank || !operand->order(match)) return nullptr;
    }
    for (const Edge* extra : {match[mask], match[keep], match[fill]}) {
      if (extra != nullptr && (extra->rank() < 0 || extra->rank() > rank)) return nullptr;
    }
    const float factor = match.value(scale) * q.factor(match) * k.factor(match);
    if (v.factor(match) != 1 || !std::isnormal(factor)) return nullptr;
    return match.emit("whimbrel.Attention", {match[q.value], match[k.value], match[v.value], match[mask], match[keep]},
                      {{"q_order", *q.order(match)},
                       {"k_order", *k.order(match)},
                       {"v_order", *v.order(match)},
                       {"scale", factor},
                       {"fill", match.value(fill)},
                       {"invert_keep", match[filled] != nullptr},
                       {"guarded", match[guarded] != nullptr}});
  });
}

void absorb_output_transpose(Graph& graph) {
  const Pattern attention = op("whimbrel.Attention", {});
  const Pattern transpose = op("Transpose", {attention});
  rewrite(graph, transpose, [&](const Match& match) -> Edge* {
    const Node& node = *match.node(attention);
    const std::optional<Ints> order = permutation_of(*match.node(transpose));
    if (!order || node.find("output_order") != nullptr) return nullptr;
    Edge* result = match.emit(node.op, node.inputs(), node.attributes);
    result->producer->set("output_order", *order);
    return result;
  });
}

}  // namespace

void fuse_attention(Graph& graph, const Registry& /*operators*/) {
  fuse_products(graph);
  absorb_output_transpose(graph);
}

}  // namespace whimbrel
