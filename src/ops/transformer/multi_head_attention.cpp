// com.microsoft's Attention and MultiHeadAttention, which differ in how their inputs are laid out.
#include <algorithm>
#include <array>

#include "cpu/elementwise/binary.h"
#include "ops/registry.h"
#include "ops/transformer/kv_cache.h"
#include "ops/transformer/packed_attention.h"
#include "ops/transformer/specs.h"

namespace whimbrel {
namespace {

// What the two have in common.
class PaddedAttention : public OperatorWithSpec<PaddedAttentionSpec> {
 protected:
  PaddedAttention(Attributes& attributes, int mask, int bias, int past)
      : OperatorWithSpec({.heads = read_head_count(attributes, "num_heads"),
                          .scale = attributes.get("scale", 0.0F),
                          .filter = attributes.get("mask_filter_value", -10000.0F),
                          .causal = attributes.get("unidirectional", false),
                          .mask = mask,
                          .bias = bias,
                          .past = past}) {}

  void check_masks(const Inference& io, const Dims& scores) const {
    if (io.has_input(spec_.bias)) expect_broadcasts_to(shape_of_rank(io, spec_.bias, 4), scores, "attention_bias");
    if (!io.has_input(spec_.mask)) return;
    if (io.type(spec_.mask) != ElementType::Int32) {
      fail(ErrorCode::InvalidModel, "the mask has type {}, but must be int32", io.type(spec_.mask));
    }
    const Dims mask = shape_of_rank(io, spec_.mask, 1, 3);
    const Dim batch = scores[0];
    if (mask.size() > 1) {
      expect_broadcasts_to(mask, mask.size() == 2 ? Dims{batch, scores[3]} : Dims{batch, scores[2], scores[3]},
                           "the mask");
    } else if (differ(mask[0], batch) && differ(mask[0], 2 * batch) && differ(mask[0], 3 * batch + 2)) {
      fail(ErrorCode::InvalidArgument, "the mask has {} positions, which does not fit a batch of {}", mask[0], batch);
    }
  }

  void attend_to(Call& io, const Heads<float>& q, const Heads<float>& k, const Heads<float>& v, int64_t past) const {
    cpu::Attention problem = attention_problem(io, q, k, v, spec_.scale);
    problem.causal = spec_.causal && problem.queries > 1;
    problem.causal_offset = past;
    problem.zero_masked_rows = problem.causal;
    Tensor terms = io.has_input(spec_.mask) ? spec_.padding_terms(io, problem.batches, problem.keys) : Tensor();
    if (io.has_input(spec_.bias))
      terms = io.has_input(spec_.mask) ? sum(io, terms, io.input(spec_.bias)) : io.input(spec_.bias);
    if (terms.size() > 0) problem.mask = broadcast_view<float>(terms);
    attend(io, problem, cpu::ScoreStage::Masked);
  }

 private:
  static Tensor sum(const Call& io, const Tensor& a, const Tensor& b) {
    Tensor result = io.temporary(a.type(), to_shape(broadcast(to_dims(a.shape()), to_dims(b.shape()))));
    cpu::binary(cpu::BinaryOp::Add, a, b, result, io.compute());
    return result;
  }
};

// Inputs: the projected Q, K and V side by side, mask_index, past and attention_bias.
class PackedAttention final : public PaddedAttention {
 public:
  explicit PackedAttention(Attributes& attributes) : PaddedAttention(attributes, 1, 3, kPast) {
    const Ints& widths = spec_.listed_widths = attributes.get("qkv_hidden_sizes", Ints());
    if (!widths.empty() && (widths.size() != 3 || *std::min_element(widths.begin(), widths.end()) < 1)) {
      fail(ErrorCode::InvalidModel, "attribute 'qkv_hidden_sizes' must hold three positive sizes");
    }
    for (const char* name : {"do_rotary", "past_present_share_buffer"}) {
      if (attributes.get(name, false)) fail(ErrorCode::UnsupportedOperator, "attribute '{}' is not supported", name);
    }
    attributes.ignore({"rotary_embedding_dim"});
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 1}) io.set_type(i, single_or_half(io, 0));
    const Dims qkv = shape_of_rank(io, 0, 3);
    const Dims width = spec_.widths(qkv[2]);
    unify(width[0] + width[1] + width[2], qkv[2], "the widths of Q, K and V together and of the projection");
    io.set_shape(0, {qkv[0], qkv[1], width[2]});
    const int64_t heads = spec_.heads;
    const auto part = [&](int i) { return Dims{qkv[0], heads, qkv[1], head_depth(width[i], heads)}; };
    Dims keys = part(1);
    expect_attendable(part(0), keys, part(2));
    if (io.has_input(kPast) || io.outputs() > 1) unify(width[1], width[2], "with a cache, the widths of K and V");
    if (io.has_input(kPast)) {
      const Dims past = shape_of_rank(io, kPast, 5);
      unify(past[0], 2, "the first size of the cache and the number of its parts");
      keys = appended_shape({past.begin() + 1, past.end()}, keys);
    }
    io.set_shape(1, {2, keys[0], keys[1], keys[2], keys[3]});
    check_masks(io, {qkv[0], heads, qkv[1], keys[2]});
  }

  void prepare(Preparation& load) override { prepare_attention(load); }

  void run(Call& io) const override {
    const Tensor& qkv = io.input(0);
    const Shape width = to_shape(spec_.widths(qkv.shape()[2]));
    const Heads<float> q(qkv, spec_.heads, 0, width[0]);
    // One tensor holds the keys and then the values.
    const auto half_of = [](const Tensor& both, int part) {
      return Tensor::view(both.type(), {both.shape().begin() + 1, both.shape().end()},
                          both.data<float>() + part * both.size() / 2);
    };
    const auto cache = [&](int part) {
      return KvCache<float>(io, io.has_input(kPast) ? half_of(io.input(kPast), part) : Tensor(),
                            io.has_output(1) ? half_of(io.output(1), part) : Tensor());
    };
    KvCache<float> keys = cache(0);
    KvCache<float> values = cache(1);
    const Heads<float> k = keys.append({qkv, spec_.heads, width[0], width[1]});
    const Heads<float> v = values.append({qkv, spec_.heads, width[0] + width[1], width[2]});
    attend_to(io, q, k, v, k.length() - q.length());
  }

 private:
  static constexpr int kPast = 2;
};

// Inputs: Q, K and V with their biases added, key_padding_mask, attention_bias, past_key, past_value,
// past_sequence_length and cache_indirection. With the last but one, the caches are buffers that keep their size.
class MultiHeadAttention final : public PaddedAttention {
 public:
  explicit MultiHeadAttention(Attributes& attributes) : PaddedAttention(attributes, 3, 4, kPastKey) {
    if (attributes.has_input(kPastKey) != attributes.has_input(kPastValue)) {
      fail(ErrorCode::InvalidModel, "past_key and past_value must be given together");
    }
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 1, 2, 3}) io.set_type(i, single_or_half(io, 0));
    common_type(io, 0, 2);
    shape_of_rank(io, 0, 3);
    const Dims q = head_shape(io, 0, spec_.heads);
    Dims k = head_shape(io, 1, spec_.heads);
    Dims v = head_shape(io, 2, spec_.heads);
    io.set_shape(0, {q[0], q[2], q[1] * v[3]});
    if (io.has_input(kPastKey)) {
      k = appended_shape(io.shape(kPastKey), k);
      v = appended_shape(io.shape(kPastValue), v);
    }
    expect_attendable(q, k, v);
    const bool buffered = io.has_input(kPastLength) && io.has_input(kPastKey);
    io.set_shape(1, buffered ? io.shape(kPastKey) : k);
    io.set_shape(2, buffered ? io.shape(kPastValue) : v);
    const Dims scores{q[0], q[1], q[2], buffered ? buffered_length(io) : k[2]};
    io.set_shape(3, scores);
    check_masks(io, scores);
  }

  void prepare(Preparation& load) override { prepare_attention(load); }

  void run(Call& io) const override {
    const auto heads = [&](int index) { return Heads<float>(io.input(index), spec_.heads); };
    KvCache<float> keys(io, kPastKey, 1);
    KvCache<float> values(io, kPastValue, 2);
    if (!io.has_input(kPastLength) || !io.has_input(kPastKey)) {
      return attend_to(io, heads(0), keys.append(heads(1)), values.append(heads(2)),
                       io.has_input(kPastKey) ? io.input(kPastKey).shape()[2] : 0);
    }
    const int64_t past = io.input_ints(kPastLength)[0];
    Tensor gathered[2];
    attend_to(io, heads(0), with_buffer(io, keys, heads(1), past, gathered[0]),
              with_buffer(io, values, heads(2), past, gathered[1]), past);
  }

 private:
  static constexpr int kPastKey = 5;
  static constexpr int kPastValue = 6;
  static constexpr int kPastLength = 7;
  static constexpr int kBeams = 8;

  Dim buffered_length(const Inference& io) const {
    const Dims buffer = io.shape(kPastKey);
    const Dims past = io.ints(kPastLength);
    const Dims fresh = head_shape(io, 1, spec_.heads);
    unify(fresh[2], head_shape(io, 2, spec_.heads)[2], "the numbers of new keys and values");
    if (past.size() != 1 || past[0].number() < 0 || past[0].number() > (buffer[2] - fresh[2]).number()) {
      fail(ErrorCode::InvalidArgument, "past_sequence_length is {}, which leaves no room for {} keys in a cache of {}",
           past, fresh[2], buffer[2]);
    }
    if (io.has_input(kBeams)) {
      const Dims beams = shape_of_rank(io, kBeams, 3);
      unify(beams[0] * beams[1], buffer[0], "the numbers of beams in cache_indirection and in the cache");
      unify(beams[2], buffer[2], "the lengths of cache_indirection and of the cache");
    }
    return past[0] + fresh[2];
  }

  // Writes `fresh` after the `past` rows of a cache that keeps its size, and returns the rows in use. With
  // cache_indirection, each past row comes from the beam that it names, and `gathered` holds the result.
  static Heads<float> with_buffer(Call& io, KvCache<float>& cache, const Heads<float>& fresh, int64_t past,
                                  Tensor& gathered) {
    const int64_t batches = fresh.shape[0];
    const int64_t room = io.input(kPastKey).shape()[2];
    Heads<float> rows = cache.update(fresh, {Shape(batches, past), Shape(batches, fresh.length()), room, true});
    rows.shape[2] = past + fresh.length();
    if (!io.has_input(kBeams)) return rows;
    gathered = io.temporary(ElementType::Float32, rows.shape);
    Heads<float> result(gathered, 0);
    const int64_t beams = io.input(kBeams).shape()[1];
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (int64_t row = 0; row < rows.length(); ++row) {
        const int64_t beam = row < past ? io.input<int32_t>(kBeams)[batch * room + row] : batch % beams;
        if (beam < 0 || beam >= beams)
          fail(ErrorCode::InvalidArgument, "cache_indirection holds {}, but there are {} beams", beam, beams);
        for (int64_t head = 0; head < rows.shape[1]; ++head) {
          std::copy_n(rows.view.at(batch / beams * beams + beam, head, row), rows.shape[3],
                      result.writable().at(batch, head, row));
        }
      }
    }
    return result;
  }
};

// A private node with the attributes of the one that it stands for, and no output that that one omits.
std::vector<Edge*> as_private_node(Attributes& attributes, std::string op, const std::vector<Edge*>& inputs,
                                   Builder& graph) {
  int outputs = attributes.outputs();
  while (outputs > 1 && !attributes.has_output(outputs - 1)) --outputs;
  return graph.node(std::move(op), inputs, attributes.whole_node().attributes, outputs).outputs();
}

std::vector<Edge*> expand_attention(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  Edge* qkv = graph.add("MatMul", {in[0], in[1]});
  if (in[2] != nullptr) qkv = graph.add("Add", {qkv, in[2]});
  return attend_to_packed(attributes, qkv, in[3], in[4], in[5], graph);
}

// The biases become nodes of their own, which the projections take into their epilogues.
std::vector<Edge*> expand_multi_head(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  if (in[1] == nullptr || in[2] == nullptr)
    fail(ErrorCode::UnsupportedOperator, "packed keys and values are not supported");
  std::vector<Edge*> inputs{in[0], in[1], in[2], in[4], in[5], in[6], in[7], in[8], in[9]};
  if (in[3] != nullptr) {
    if (in[1]->rank() < 0) throw Undecided();
    Edge* width = graph.add("Shape", {in[0]}, {{"start", -1}});
    const std::array bounds{graph.ints({0}), width, graph.add("Add", {width, width}), graph.ints({INT64_MAX})};
    // Keys and values that come as heads have their biases already.
    for (int i = 0; i < (in[1]->rank() == 4 ? 1 : 3); ++i) {
      inputs[i] = graph.add("Add", {in[i], graph.add("Slice", {in[3], bounds[i], bounds[i + 1]})});
    }
  }
  return as_private_node(attributes, "whimbrel.MultiHeadAttention", inputs, graph);
}

}  // namespace

Tensor PaddedAttentionSpec::padding_terms(const Call& io, int64_t batches, int64_t keys) const {
  const Shape& shape = io.input(mask).shape();
  const std::span flags = io.input(mask).values<int32_t>();
  // Exporters write a single column where there is no mask.
  if (shape.size() == 2 && shape[1] == 1) return Tensor::from<float>({}, {0});
  if (shape.size() > 1) {
    Tensor terms = io.temporary(ElementType::Float32, {shape[0], 1, shape.size() == 3 ? shape[1] : 1, shape.back()});
    std::transform(flags.begin(), flags.end(), terms.data<float>(),
                   [&](int32_t flag) { return flag > 0 ? 0 : filter; });
    return terms;
  }
  Tensor terms = io.temporary(ElementType::Float32, {batches, 1, 1, keys});
  for (int64_t batch = 0; batch < batches; ++batch) {
    const int64_t end = flags[batch];
    const int64_t start = shape[0] == 2 * batches ? flags[batches + batch] : 0;
    if (std::min(start, end) < 0 || std::max(start, end) > keys) {
      fail(ErrorCode::InvalidArgument, "the mask keeps the keys from {} to {}, but there are {}", start, end, keys);
    }
    float* row = terms.data<float>() + batch * keys;
    for (int64_t key = 0; key < keys; ++key) row[key] = key >= start && key < end ? 0 : filter;
  }
  return terms;
}

std::vector<Edge*> attend_to_packed(Attributes& attributes, Edge* qkv, Edge* mask_index, Edge* past,
                                    Edge* attention_bias, Builder& graph) {
  return as_private_node(attributes, "whimbrel.PackedAttention", {qkv, mask_index, past, attention_bias}, graph);
}

void add_multi_head_attention_ops(Registry& ops) {
  ops.expand("com.microsoft.Attention", since(1), expand_attention).inputs(2, 7);
  ops.expand("com.microsoft.MultiHeadAttention", since(1), expand_multi_head).inputs(1, 10);
  ops.add<PackedAttention>("whimbrel.PackedAttention", since(1)).inputs(1, 4);
  ops.add<MultiHeadAttention>("whimbrel.MultiHeadAttention", since(1))
      .inputs(3, 9)
      .updates_cache(1, 5)
      .updates_cache(2, 6);
}

}  // namespace whimbrel
