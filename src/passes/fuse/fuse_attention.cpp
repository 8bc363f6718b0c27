#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ops/transformer/fused_attention.h"
#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"
#include "passes/match/pattern.h"

namespace whimbrel {
namespace {

using namespace fused_attention;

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

// Maps each Softmax result that is a graph output to the placeholder that replaces it there during matching.
using ReturnedWeights = std::unordered_map<Edge*, Edge*>;

bool has_same_batch(const Edge* weights, const Edge* values, const Ints& order) {
  if (weights->rank() != values->rank()) return false;
  for (int axis = 0; axis + 2 < weights->rank(); ++axis) {
    if ((*weights->facts.shape)[axis] != (*values->facts.shape)[order.empty() ? axis : order[axis]]) return false;
  }
  return true;
}

// Whether `back` undoes the Reshape `apart`, and the bias has the shape of the scores in all but their first axis.
bool restores_shape(const Node& back, const Node& apart, const Edge* bias) {
  const std::optional<Dims>& scores = apart.input(0)->facts.shape;
  return scores && back.input(1) != nullptr && apart.input(1) != nullptr && back.output()->facts.shape == scores &&
         bias->rank() == std::ssize(*scores) &&
         std::equal(scores->begin() + 1, scores->end(), bias->facts.shape->begin() + 1);
}

Edge* reshape_like(const Match& match, const Pattern& reshape, Edge* value) {
  return match.emit("Reshape", {value, match.node(reshape)->input(1)}, match.node(reshape)->attributes);
}

void fuse_products(Graph& graph, const ReturnedWeights& returned) {
  const Operand q;
  const Operand k;
  const Operand v;
  const Pattern scale = number();
  const Pattern keep = any();
  const Pattern fill = number();
  const Pattern mask = any();
  // Such as that of relative positions.
  const Pattern bias = any();

  const Pattern scores = scale * op("MatMul", {q.whole, k.whole});
  const Pattern filled = op("Where", {keep, fill, scores});
  const Pattern selected = op("Where", {keep, scores, fill}) | filled | scores;
  // Shifted windows, as in Swin, give the windows an axis of their own while they add each one's mask.
  const Pattern apart = op("Reshape", {scores + bias});
  const Pattern windowed = op("Reshape", {apart + mask});
  const Pattern softmax = op("Softmax", {windowed | (selected + mask) | (selected + mask + bias) | selected});
  // PyTorch turns the rows that are masked throughout into zeros.
  const Pattern guarded = op("Where", {op("IsNaN", {softmax}), 0, softmax});

  const auto build = [&](const Match& match) -> Edge* {
    const int rank = match[q.value]->rank();
    if (rank < 2 || rank > kHighestRank || !is_softmax_of_rows(match.node(softmax))) return nullptr;
    for (const Operand* operand : {&q, &k, &v}) {
      const Edge* value = match[operand->value];
      if (!is_float(value) || value->rank() != rank || !operand->order(match)) return nullptr;
    }
    const bool has_windows = match[windowed] != nullptr;
    const Ints q_order = *q.order(match);
    const int64_t first_axis = q_order.empty() ? 0 : q_order[0];
    if (has_windows && (!restores_shape(*match.node(windowed), *match.node(apart), match[bias]) ||
                        match[windowed]->facts.shape->front() != (*match[q.value]->facts.shape)[first_axis]))
      return nullptr;
    for (const Edge* extra : {has_windows ? nullptr : match[mask], match[bias], match[keep], match[fill]}) {
      if (extra != nullptr && (extra->rank() < 0 || extra->rank() > rank)) return nullptr;
    }
    const float factor = match.value(scale) * q.factor(match) * k.factor(match);
    if (v.factor(match) != 1 || !std::isnormal(factor)) return nullptr;
    const auto weights = returned.find(match[softmax]);
    if (weights != returned.end() &&
        (match[guarded] != nullptr || !has_same_batch(weights->first, match[v.value], *v.order(match))))
      return nullptr;
    Edge* terms = match[mask];
    if (has_windows) {
      Builder builder = match.builder();
      Edge* windows = builder.add("Gather", {builder.add("Shape", {match[q.value]}), builder.ints({first_axis})});
      Edge* repeats = builder.add("Concat", {windows, builder.ints(Ints(rank - 1, 1))}, {{"axis", 0}});
      terms = reshape_like(match, apart, builder.add("Expand", {match[bias], repeats}));
      terms = reshape_like(match, windowed, builder.add("Add", {terms, match[mask]}));
    } else if (match[bias] != nullptr) {
      terms = match.emit("Add", {terms, match[bias]});
    }
    Edge* result =
        match.emit("whimbrel.Attention", {match[q.value], match[k.value], match[v.value], terms, match[keep]},
                   {{"q_order", *q.order(match)},
                    {"k_order", *k.order(match)},
                    {"v_order", *v.order(match)},
                    {"scale", factor},
                    {"fill", match.value(fill)},
                    {"invert_keep", match[filled] != nullptr},
                    {"guarded", match[guarded] != nullptr}});
    if (weights != returned.end()) graph.set_output(*result->producer, 1, weights->second);
    return result;
  };
  // After a softmax only zeros are exact, where the values are, and the kernel keeps those.
  rewrite(graph, op("MatMul", {guarded | softmax, v.whole}), build, true);
}

struct Repeat {
  Edge* source = nullptr;
  int64_t times = 1;
};

// Looks through the Unsqueeze, Expand and Reshape that repeat each head of an operand.
Repeat find_repeat(const Node& attention, int input, const char* order_name) {
  const Node* reshape = made_by(attention.input(input), "Reshape");
  const Node* expand = reshape != nullptr ? made_by(reshape->input(0), "Expand") : nullptr;
  const Node* unsqueeze = expand != nullptr ? made_by(expand->input(0), "Unsqueeze") : nullptr;
  if (unsqueeze == nullptr || unsqueeze->input(0)->rank() != kHighestRank ||
      expand->output()->rank() != kHighestRank + 1)
    return {};
  const Ints& order = *attention.attribute<Ints>(order_name);
  const int64_t axis = order.empty() ? 1 : order[1];
  const Dim times = (*expand->output()->facts.shape)[axis + 1];
  Dims sizes = *unsqueeze->input(0)->facts.shape;
  sizes.insert(sizes.begin() + axis + 1, 1);
  if (!times.is_number() || times.number() < 2 || unsqueeze->output()->facts.shape != sizes) return {};
  sizes[axis + 1] = times;
  if (expand->output()->facts.shape != sizes) return {};
  sizes.erase(sizes.begin() + axis + 1);
  sizes[axis] = sizes[axis] * times;
  return reshape->output()->facts.shape == sizes ? Repeat{unsqueeze->input(0), times.number()} : Repeat();
}

void share_repeated_heads(Graph& graph, Node& attention) {
  const Repeat keys = find_repeat(attention, 1, "k_order");
  const Repeat values = find_repeat(attention, 2, "v_order");
  if (keys.source == nullptr || keys.times != values.times) return;
  graph.set_input(attention, 1, keys.source);
  graph.set_input(attention, 2, values.source);
  attention.set("repeats", keys.times);
}

// A mask of Where(condition, 0, penalty) is read as its condition, which is a quarter of the size.
void read_mask_as_condition(Graph& graph, Node& attention) {
  const Node* where = made_by(attention.input(kMask), "Where");
  if (where == nullptr || attention.input(kKeep) != nullptr || where->input(0)->rank() < 0) return;
  const std::optional<float> if_true = scalar(where->input(1));
  const std::optional<float> if_false = scalar(where->input(2));
  if (!if_true || !if_false || (*if_true != 0 && *if_false != 0)) return;
  attention.absorb(*where);
  attention.set("invert_keep", *if_true != 0);
  attention.set("fill", *if_true + *if_false);
  attention.set("adds_fill", true);
  graph.set_input(attention, kKeep, where->input(0));
  graph.set_input(attention, kMask, nullptr);
}

// Exporters stretch a mask of the keys over all queries, which the kernel does by itself.
void unstretch_condition(Graph& graph, Node& attention) {
  const Node* stretch = attention.input(kKeep) != nullptr ? attention.input(kKeep)->producer : nullptr;
  const Dims& q = *attention.input(0)->facts.shape;
  const Ints& order = *attention.attribute<Ints>("q_order");
  Dims rows;
  for (size_t axis = 0; axis + 1 < q.size(); ++axis) rows.push_back(q[order.empty() ? axis : order[axis]]);
  rows.push_back(1);
  for (const int side : {0, 1}) {
    if (!is(stretch, "And") || !is_all_true(stretch->input(side)) || !broadcasts_into(stretch->input(side), rows))
      continue;
    return graph.set_input(attention, kKeep, stretch->input(1 - side));
  }
}

// A Shape of the result would keep the Transpose beside it from being absorbed, so it reads that instead.
void read_shapes_after_transpose(Graph& graph, const Node& attention) {
  const std::vector<Use> uses = attention.output()->uses;
  const auto reads_shape = [](Use use) { return is(use.node, "Shape") && use.node->attributes.empty(); };
  const auto other = std::find_if_not(uses.begin(), uses.end(), reads_shape);
  if (uses.size() < 2 || std::count_if(uses.begin(), uses.end(), reads_shape) != std::ssize(uses) - 1) return;
  const std::optional<Ints> order = is(other->node, "Transpose") ? permutation_of(*other->node) : std::nullopt;
  if (!order || attention.output()->output_uses != 0) return;
  Ints inverse(order->size());
  for (size_t axis = 0; axis < inverse.size(); ++axis) inverse[(*order)[axis]] = static_cast<int64_t>(axis);
  const auto is_reader = [&](const Node& node) { return node.input(0) == attention.output(); };
  Builder builder(graph, *std::find_if(graph.nodes().begin(), graph.nodes().end(), is_reader));
  Edge* transposed = builder.add("Transpose", {attention.output()}, {{"perm", *order}});
  transposed->producer->origins = other->node->origins;
  Edge* sizes = builder.add("Gather", {builder.add("Shape", {transposed}), builder.ints(inverse)});
  for (const Use use : uses) {
    graph.replace(use.node->output(), reads_shape(use) ? sizes : transposed);
    graph.erase(*use.node);
  }
}

void absorb_output_transpose(Graph& graph, Node& attention) {
  read_shapes_after_transpose(graph, attention);
  Node* transpose = attention.output()->sole_reader();
  const std::optional<Ints> order = is(transpose, "Transpose") ? permutation_of(*transpose) : std::nullopt;
  if (!order || attention.find("output_order") != nullptr) return;
  attention.set("output_order", *order);
  attention.absorb(*transpose);
  graph.set_output(attention, 0, transpose->output());
  graph.erase(*transpose);
}

void absorb_neighbours(Graph& graph) {
  for (Node& node : graph.nodes()) {
    if (!is(&node, "whimbrel.Attention")) continue;
    absorb_output_transpose(graph, node);
    if (node.find("repeats") == nullptr) share_repeated_heads(graph, node);
    read_mask_as_condition(graph, node);
    unstretch_condition(graph, node);
  }
}

}  // namespace

void fuse_attention(Graph& graph, const Registry& /*operators*/) {
  fuse_products(graph, {});
  absorb_neighbours(graph);
}

void fuse_attention_weights(Graph& graph, const Registry& /*operators*/) {
  // The matcher refuses a value that is read outside the match, so the outputs are given another edge.
  ReturnedWeights returned;
  for (const Node& node : graph.nodes()) {
    Edge* weights = node.output();
    if (!is(&node, "Softmax") || weights->output_uses == 0 || weights->uses.size() != 1) continue;
    const Use use = weights->uses[0];
    graph.replace(weights, returned[weights] = graph.add_edge(weights->name));
    graph.set_input(*use.node, use.index, weights);
  }
  if (returned.empty()) return;
  fuse_products(graph, returned);
  for (const auto& [weights, stand_in] : returned) {
    if (stand_in->producer == nullptr) graph.replace(stand_in, weights);
  }
  absorb_neighbours(graph);
}

}  // namespace whimbrel
