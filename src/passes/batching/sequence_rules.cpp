// Attention and recurrent operators.
#include <algorithm>

#include "passes/batching/step.h"

namespace whimbrel::batching {
namespace {

// Attention's axes, in the order of its scores.
enum ScoreAxis { kBatch, kHeads, kQueries, kKeys };

// Q, K or V, as [batch, steps, width] or as [batch, heads, steps, depth].
Operand heads(Step& step, int input, int steps) {
  return step.data(input,
                   step.rank(input) == 3 ? AxisMap{kBatch, steps, kAcross} : AxisMap{kBatch, kAcross, steps, kAcross});
}

// `masks` are aligned with the scores, and their padding is as it is added to them.
void attend(Step& step, std::vector<Operand> operands, const std::vector<Operand>& masks, bool is_causal) {
  const auto first_mask = static_cast<ptrdiff_t>(operands.size());
  operands.insert(operands.end(), masks.begin(), masks.end());
  Flow flow = step.merge(operands, [&](std::span<const Fill> fills) {
    const auto mask = std::find_if(fills.begin() + first_mask, fills.end(), std::mem_fn(&Fill::is_masked));
    const Fill rest = mixed_fill(fills.first(first_mask));
    return mask != fills.end() && rest.is_finite() ? *mask : rest;
  });
  const bool hides_padding =
      is_causal && !step.walk().pads_left && flow.parts_on(kQueries).size() == 1 && flow.parts_on(kKeys).size() == 1;
  for (Part& part : flow.parts) {
    if (part.axis == kHeads || (part.axis > kHeads && (part.role == Role::Rows || part.outer != 1)))
      step.reads_across(part);
    if (part.axis == kKeys && part.padding.is_masked()) {
      step.rely_on(part.padding);
      step.walk().verdict.masks_differ_by_query |= step.node().find("left_window_size") != nullptr;
    } else if (part.axis == kKeys && !(hides_padding && part.padding.is_finite())) {
      step.reads_across(part);
    }
    part.padding = mixed_fill({&part.padding, 1});
    part.is_uniform = false;
  }
  std::erase_if(flow.parts, [](const Part& part) { return part.axis == kKeys; });
  for (Part& part : flow.parts) part.axis = part.axis == kQueries ? step.output_rank() - 2 : part.axis;
  step.set(std::move(flow));
}

// A mask of flags, whose 0 lowers a score by `penalty`.
Operand flags(Operand mask, double penalty) {
  mask.flow.everywhere.reset();
  for (Part& part : mask.flow.parts) {
    // It stays exact, so that merging finds out whether it differs between queries.
    part.padding = part.padding.is(0) ? part.padding.as(Fill::Kind::Exact, penalty) : Fill();
  }
  return mask;
}

// A cache has the batch first, and must not be padded. The new one follows the rows alone.
void add_caches(Step& step, std::vector<Operand>& operands, std::initializer_list<int> inputs) {
  for (const int input : inputs) {
    if (step.has(input)) operands.push_back(step.data(input, {kBatch, kAcross, kAcross, kAcross}));
  }
  if (step.walk().sizes.length) return;
  for (const int output : {1, 2}) step.set({.parts = operands[1].flow.parts}, output);
}

void standard_attention(Step& step) {
  std::vector operands{heads(step, 0, kQueries), heads(step, 1, kKeys), heads(step, 2, kKeys)};
  add_caches(step, operands, {4, 5});
  std::vector<Operand> masks;
  if (step.has(3)) {
    const Operand mask = step.data(3, right_aligned(step.rank(3), 4));
    masks.push_back(step.node().input(3)->facts.type == ElementType::Bool ? flags(mask, -1e38) : mask);
  }
  attend(step, operands, masks, step.node().attribute<int64_t>("is_causal", 0) != 0 && !step.has(4));
}

// com.microsoft's mask has a flag for each key, or the number of keys that each row keeps.
void attend_with_key_mask(Step& step, const std::vector<Operand>& operands, int mask, int bias) {
  const double penalty = step.node().attribute("mask_filter_value", -10000.0F);
  std::vector<Operand> masks;
  if (step.has(bias)) masks.push_back(step.data(bias));
  if (step.has(mask) && step.rank(mask) > 1) {
    const AxisMap axes = step.rank(mask) == 2 ? AxisMap{kBatch, kKeys} : AxisMap{kBatch, kQueries, kKeys};
    masks.push_back(flags(step.data(mask, axes), penalty));
  } else if (step.has(mask)) {
    Operand& counts = masks.emplace_back(step.data(mask, {kBatch}));
    if (counts.flow.counted && step.walk().sizes.length && !step.walk().pads_left) {
      counts.flow.parts.push_back({1, Role::Length, 1, counts.flow.counted->as(Fill::Kind::Exact, penalty)});
      counts.shape.push_back(step.walk().sizes.of(Role::Length));
      counts.axes.push_back(kKeys);
    }
  }
  attend(step, operands, masks, false);
}

void packed_attention(Step& step) {
  if (step.has(2)) step.unknown("has a cache whose first axis is not the batch");
  attend_with_key_mask(step, {heads(step, 0, kQueries), heads(step, 0, kKeys)}, 1, 3);
}

void multi_head_attention(Step& step) {
  std::vector operands{heads(step, 0, kQueries), heads(step, 1, kKeys), heads(step, 2, kKeys)};
  add_caches(step, operands, {5, 6});
  attend_with_key_mask(step, operands, 3, 4);
}

void embed_and_normalize(Step& step) {
  std::vector<Operand> operands;
  for (const int input : {0, 1, 8}) {
    if (step.has(input)) operands.push_back(step.data(input));
  }
  Flow embedded = step.merge(operands);
  for (Part& part : embedded.parts) {
    if (part.axis == 1 && (part.role == Role::Rows || part.outer != 1)) step.reads_across(part);
    part.is_uniform = false;
  }
  for (const int output : {0, 2}) step.set(embedded, output);

  Flow counts{.parts = embedded.parts_on(0)};
  if (step.has(7)) {
    Operand mask = step.data(7);
    for (const Part& part : mask.take(1)) {
      if (part.role == Role::Rows || !part.padding.is(0)) step.reads_across(part);
      counts.counted = part.padding;
    }
    counts.parts = step.merge({mask}).parts;
  }
  step.set(std::move(counts), 1);
}

// The angles come for each row and step, or from tables by the steps' positions.
void rotary_embedding(Step& step) {
  const int steps = step.rank(0) == 4 ? 2 : 1;
  std::vector operands{step.data(0)};
  operands[0].axes.back() = kAcross;
  const int positions = step.node().op == "RotaryEmbedding" ? 3 : 1;
  if (step.has(positions) && step.rank(positions) == 2) {
    operands.push_back(step.data(positions, {0, steps}));
  } else if (!step.has(positions)) {
    for (const int input : {1, 2}) operands.push_back(step.data(input, {0, steps, kAcross}));
  }
  Flow flow = step.merge(operands);
  for (Part& part : flow.parts) {
    if (part.axis == steps && (part.role == Role::Rows || part.outer != 1)) step.reads_across(part);
    part.is_uniform &= part.axis != steps;
  }
  step.set(std::move(flow));
}

// The results are laid out here as [steps, directions, batch], and the states without the steps.
void recurrent_layer(Step& step) {
  const Node& node = step.node();
  const bool is_batch_first = node.attribute<int64_t>("layout", 0) != 0;
  std::vector operands{step.data(0, is_batch_first ? AxisMap{2, 0, kAcross} : AxisMap{0, 2, kAcross})};
  if (step.has(4)) operands.push_back(step.data(4, {2}));
  for (const int state : {5, 6}) {
    if (step.has(state))
      operands.push_back(
          step.data(state, is_batch_first ? AxisMap{2, kAcross, kAcross} : AxisMap{kAcross, 2, kAcross}));
  }
  const Flow flow = step.merge(operands);
  const std::vector<Part> steps = flow.parts_on(0);
  for (const Part& part : steps) {
    if (part.role == Role::Rows || part.outer != 1) step.reads_across(part);
    if (step.has(4)) step.unknown("ends each row at a length that only a run can tell");
    if (step.walk().pads_left || node.attribute("direction", std::string("forward")) != "forward")
      step.wrong("starts from the padding");
  }

  Flow results;
  Flow states;
  for (Part part : flow.parts) {
    const bool is_step = part.axis == 0;
    part.is_uniform &= !is_step;
    part.axis = is_step ? (is_batch_first ? 1 : 0) : is_batch_first ? 0 : 2;
    results.parts.push_back(part);
    part.axis = is_batch_first ? 0 : 1;
    if (!is_step) states.parts.push_back(part);
  }
  if (!steps.empty()) states = {.obstacle = Obstacle{&node, "returns its state after the padding", true}};
  step.set_all(states);
  step.set(std::move(results));
}

}  // namespace

void add_sequence_rules(Rules& rules) {
  rules.insert({{"Attention", standard_attention},
                {"whimbrel.PackedAttention", packed_attention},
                {"whimbrel.MultiHeadAttention", multi_head_attention},
                {"com.microsoft.EmbedLayerNormalization", embed_and_normalize},
                {"RotaryEmbedding", rotary_embedding},
                {"com.microsoft.RotaryEmbedding", rotary_embedding},
                {"RNN", recurrent_layer},
                {"GRU", recurrent_layer},
                {"LSTM", recurrent_layer}});
}

}  // namespace whimbrel::batching
