#include "ops/transformer/group_query_attention.h"

#include <algorithm>

#include "ops/registry.h"
#include "ops/transformer/angles.h"

namespace whimbrel {
namespace {

class GroupQueryAttention final : public OperatorWithSpec<GroupQuerySpec> {
  using enum GroupQuerySpec::Input;
  using Step = GroupQuerySpec::Step;

 public:
  explicit GroupQueryAttention(Attributes& attributes)
      : OperatorWithSpec(
            {.heads = read_head_count(attributes, "num_heads"),
             .kv_heads = read_head_count(attributes, "kv_num_heads"),
             .scale = attributes.get("scale", 0.0F),
             .softcap = attributes.get("softcap", 0.0F),
             .window = attributes.get<int64_t>("local_window_size", -1),
             .causal = attributes.get("causal", true),
             .windowed = attributes.get("sliding_window_cache", false),
             .rotary = attributes.get("do_rotary", false),
             .interleaved = attributes.get("rotary_interleaved", false),
             .smooth = attributes.get<int64_t>("smooth_softmax", 0) == 1,
             .codings = {{{attributes, "k_quant_type", kScales}, {attributes, "v_quant_type", kScales + 1}}}}),
        stage_(attributes.get<int64_t>("qk_output", 0) == 2 ? cpu::ScoreStage::Weights : cpu::ScoreStage::Masked) {
    if (attributes.has_input(1) != attributes.has_input(2) ||
        attributes.has_input(kPast) != attributes.has_input(kPast + 1)) {
      fail(ErrorCode::InvalidModel, "keys and values must be given together, both the new and the past ones");
    }
    if (spec_.window == 0 || (spec_.window > 0 && !spec_.causal) || (spec_.window < 0 && spec_.windowed)) {
      fail(ErrorCode::InvalidModel,
           "attribute 'local_window_size' is {}, which does not suit 'causal' or 'sliding_window_cache'", spec_.window);
    }
    if (attributes.has_input(kNormWeights) || attributes.has_input(kNormWeights + 1)) {
      fail(ErrorCode::UnsupportedOperator, "q_norm_weight and k_norm_weight are not supported");
    }
    if (spec_.windowed && attributes.has_output(3))
      fail(ErrorCode::UnsupportedOperator, "a windowed cache gives no output_qk");
    attributes.ignore({"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 3}) io.set_type(i, single_or_half(io, 0));
    for (const int i : {0, 1}) io.set_type(1 + i, spec_.codings[i].type(common_type(io, 0, 2)));
    const Dims x = shape_of_rank(io, 0, 3);
    const bool packed = !io.has_input(1);
    const Dims q{x[0], spec_.heads, x[1], head_depth(x[2], packed ? spec_.heads + 2 * spec_.kv_heads : spec_.heads)};
    io.set_shape(0, {q[0], q[2], spec_.heads * q[3]});
    const auto set_caches = [&](Dim length) {
      for (const int i : {0, 1}) io.set_shape(1 + i, {q[0], spec_.kv_heads, length, spec_.codings[i].stored(q[3])});
    };
    set_caches(Dim::unknown());
    const Dims k = packed ? Dims{q[0], spec_.kv_heads, q[2], q[3]} : head_shape(io, 1, spec_.kv_heads);
    const Dims v = packed ? k : head_shape(io, 2, spec_.kv_heads);
    expect_attendable(q, k, v);
    unify(k[3], v[3], "the depths of the keys and the values");
    if (k[2] != 0) unify(k[2], q[2], "the numbers of queries and of new keys");
    const int64_t held =
        unify(cache_length(io, 0, q), cache_length(io, 1, q), "the lengths of the two caches").number();
    if (spec_.windowed && held < spec_.window)
      fail(ErrorCode::InvalidArgument, "a cache of {} cannot hold a window of {}", held, spec_.window);
    check_options(io, q);

    const Dims given = io.ints(kTotal);
    const int64_t least = spec_.windowed ? 1 : q[2].number();
    if (given.size() != 1 || given[0].number() < least) {
      fail(ErrorCode::InvalidArgument, "total_sequence_length is {}, but must be one number of at least {}", given,
           least);
    }
    const int64_t total = given[0].number();
    set_caches(spec_.windowed ? held : std::max(total, held));
    io.set_shape(3, {q[0], spec_.heads, q[2], total});
    if (!io.has_input(kBias)) return;
    const Dims bias = shape_of_rank(io, kBias, 4);
    expect_broadcasts_to(bias, {q[0], spec_.heads, q[2], std::max(total, bias[3].number())}, "attention_bias");
  }

  void prepare(Preparation& load) override { prepare_attention(load); }

  void run(Call& io) const override {
    auto [q, k, v] = split(io);
    const int64_t total = io.input_ints(kTotal)[0];
    const Step step = spec_.plan(io, q.length(), k.length());

    Tensor rotated[2];
    if (spec_.rotary) {
      const Angles angles =
          Angles::at(io, io.input(kCos), io.input(kCos + 1), GroupQuerySpec::positions(io, step, q.length()));
      Tensor* storage = rotated;
      for (Heads<float>* part : {&q, &k}) {
        *storage = io.temporary(ElementType::Float32, part->shape);
        const Heads<float> result(*storage++, 0);
        angles.rotate(io, *part, result, io.input(kCos).shape()[1], spec_.interleaved);
        *part = result;
      }
    }
    KvCache<float> keys(io, kPast, 1, spec_.codings[0]);
    KvCache<float> values(io, kPast + 1, 2, spec_.codings[1]);
    KvCache<float>::leave_copy(keys, values);
    cpu::Attention problem =
        attention_problem(io, q, keys.update(k, step.cache), values.update(v, step.cache), spec_.scale);
    KvCache<float>::hand_over(keys, values, problem);
    if (!spec_.windowed) problem.keys = total;
    problem.key_lengths = step.lengths.data();
    problem.causal = spec_.causal;
    problem.causal_offsets = step.starts.data();
    problem.window = std::max<int64_t>(spec_.window, 0);
    problem.softcap = spec_.softcap;
    problem.zero_masked_rows = true;
    const Tensor bias = !io.has_input(kBias) ? Tensor() : spec_.windowed ? resident_bias(io, step) : io.input(kBias);
    if (io.has_input(kBias)) problem.mask = broadcast_view<float>(bias);
    const Floats zeros(spec_.smooth ? spec_.heads : 0, 0);
    problem.sinks = io.has_input(kSinks) ? io.input<float>(kSinks) : spec_.smooth ? zeros.data() : nullptr;
    attend(io, problem, stage_);
    if (io.has_output(3)) zero_hidden_scores(problem, io.output<float>(3));
  }

 private:
  Dim cache_length(const Inference& io, int part, const Dims& q) const {
    const CacheCoding& coding = spec_.codings[part];
    coding.check(io, spec_.kv_heads, q[3]);
    if (!io.has_input(kPast + part)) return 0;
    if (io.type(kPast + part) != coding.type(io.type(0))) {
      fail(ErrorCode::InvalidModel, "a cache has type {}, but must be {}", io.type(kPast + part),
           coding.type(io.type(0)));
    }
    return appended_shape(io.shape(kPast + part), {q[0], spec_.kv_heads, 0, coding.stored(q[3])})[2];
  }

  void check_options(const Inference& io, const Dims& q) const {
    for (const int i : {kLastKeys, kQueryCounts}) {
      if (i == kLastKeys || io.has_input(i)) unify(product(io.shape(i)), q[0], "the numbers of lengths and of batches");
    }
    if (io.has_input(kSinks)) unify(product(io.shape(kSinks)), spec_.heads, "the numbers of sinks and of heads");
    if (!spec_.rotary) return;
    if (2 * table_pairs(io, kCos, 2).number() > q[3].number()) {
      fail(ErrorCode::InvalidArgument, "the rotary tables have {} pairs, but a head has {} elements", io.shape(kCos)[1],
           q[3]);
    }
    if (io.has_input(kPositions)) expect_broadcasts_to(shape_of_rank(io, kPositions, 2), {q[0], q[2]}, "position_ids");
  }

  std::array<Heads<float>, 3> split(const Call& io) const {
    const Tensor& x = io.input(0);
    if (io.has_input(1)) return {{{x, spec_.heads}, {io.input(1), spec_.kv_heads}, {io.input(2), spec_.kv_heads}}};
    const int64_t depth = x.shape()[2] / (spec_.heads + 2 * spec_.kv_heads);
    return {{{x, spec_.heads, 0, spec_.heads * depth},
             {x, spec_.kv_heads, spec_.heads * depth, spec_.kv_heads * depth},
             {x, spec_.kv_heads, (spec_.heads + spec_.kv_heads) * depth, spec_.kv_heads * depth}}};
  }

  // The bias has a column for each position, of which a windowed cache holds only some.
  static Tensor resident_bias(const Call& io, const Step& step) {
    const cpu::HeadView<const float> given = broadcast_view<float>(io.input(kBias));
    const Shape& shape = io.input(kBias).shape();
    Tensor bias = io.temporary(ElementType::Float32,
                               {static_cast<int64_t>(step.lengths.size()), shape[1], shape[2], step.cache.room});
    auto* next = bias.data<float>();
    for (int64_t row = 0; row < bias.size() / step.cache.room; ++row) {
      const int64_t batch = row / shape[2] / shape[1];
      const float* terms = given.at(batch, row / shape[2] % shape[1], row % shape[2]);
      for (int64_t key = 0; key < step.cache.room; ++key) {
        *next++ = key < step.lengths[batch] ? terms[(step.evicted[batch] + key) * given.column_stride] : 0;
      }
    }
    return bias;
  }

  static void zero_hidden_scores(const cpu::Attention& problem, float* scores) {
    for (int64_t row = 0; row < problem.batches * problem.heads * problem.queries; ++row, scores += problem.keys) {
      const cpu::KeyRange visible = problem.visible_keys(row / problem.queries / problem.heads, row % problem.queries);
      std::fill(scores, scores + visible.begin, 0.0F);
      std::fill(scores + visible.end, scores + problem.keys, 0.0F);
    }
  }

  cpu::ScoreStage stage_;
};

}  // namespace

int64_t GroupQuerySpec::retained(int64_t tokens, int64_t capacity) const {
  if (!windowed || tokens <= capacity) return tokens;
  return window + (tokens - capacity - 1) % (capacity - window + 1);
}

GroupQuerySpec::Step GroupQuerySpec::plan(const Call& io, int64_t queries, int64_t new_keys) const {
  const int64_t total = io.input_ints(kTotal)[0];
  const bool prompt = total == queries && new_keys > 0 && !io.has_input(kQueryCounts);
  const int64_t held = io.has_input(kPast) ? io.input(kPast).shape()[2] : 0;
  const Shape lasts = io.input_ints(kLastKeys);
  const Shape counts = io.has_input(kQueryCounts) ? io.input_ints(kQueryCounts) : Shape(lasts.size(), queries);
  Step step{prompt};
  step.cache.room = windowed ? held + new_keys : std::max(total, held);
  for (size_t batch = 0; batch < lasts.size(); ++batch) {
    const int64_t tokens = std::min(lasts[batch], total) + 1;
    const int64_t count = prompt ? tokens : counts[batch];
    const bool fits = tokens > 0 && tokens <= total && count >= 0 && count <= std::min(queries, tokens);
    const int64_t earlier = fits ? tokens - std::min(count, new_keys) : 0;
    const int64_t kept = retained(earlier, held);
    if (!fits || kept > held) {
      fail(ErrorCode::InvalidArgument,
           "seqlens_k holds {}, which does not fit {} new tokens, a cache of {} and a total of {}", lasts[batch],
           counts[batch], held, total);
    }
    const int64_t evicted = earlier - kept;
    step.positions.push_back(tokens - count);
    step.evicted.push_back(evicted);
    step.starts.push_back(tokens - count - evicted);
    step.cache.kept.push_back(kept);
    step.cache.added.push_back(prompt ? new_keys : tokens - earlier);
    step.lengths.push_back(tokens - evicted);
    if (!windowed) continue;
    step.cache.retained.push_back(retained(tokens, held));
    step.cache.ends.push_back(tokens - evicted);
  }
  return step;
}

Tensor GroupQuerySpec::positions(const Call& io, const Step& step, int64_t length) {
  if (io.has_input(kPositions)) {
    // Of a prompt's positions only the first counts.
    const bool counts_up = step.is_prompt && io.input(kPositions).size() > 0;
    return counts_up ? counted_positions(io, {*io.input<int64_t>(kPositions)}, length) : io.input(kPositions);
  }
  Tensor counted = counted_positions(io, step.positions, length);
  // The padding of a chunk may reach past the tables.
  for (size_t batch = 0; io.has_input(kQueryCounts) && batch < step.cache.added.size(); ++batch) {
    int64_t* row = counted.data<int64_t>() + batch * length;
    if (step.cache.kept[batch] == step.starts[batch]) std::fill(row + step.cache.added[batch], row + length, 0);
  }
  return counted;
}

void add_group_query_attention_ops(Registry& ops) {
  ops.add<GroupQueryAttention>("com.microsoft.GroupQueryAttention", since(1))
      .inputs(1, 17)
      .updates_cache(1, GroupQuerySpec::kPast)
      .updates_cache(2, GroupQuerySpec::kPast + 1);
}

}  // namespace whimbrel
