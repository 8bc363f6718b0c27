// com.microsoft's GroupQueryAttention. Its caches may be longer than what they hold: seqlens_k tells how much that is.
#include <algorithm>
#include <array>

#include "ops/registry.h"
#include "ops/transformer/angles.h"
#include "ops/transformer/kv_cache.h"

namespace whimbrel {
namespace {

// Inputs. Those for values follow those for keys, and the sines follow the cosines.
constexpr int kPast = 3;
constexpr int kLastKeys = 5;
constexpr int kTotal = 6;
constexpr int kCos = 7;
constexpr int kPositions = 9;
constexpr int kBias = 10;
constexpr int kSinks = 11;
constexpr int kScales = 12;
constexpr int kNormWeights = 14;
constexpr int kQueryCounts = 16;

// Where a step's tokens go. Each list has a number for each batch, and rows are those of the cache that is attended to.
struct Step {
  Shape positions;  // Of the first query.
  Shape evicted;    // The position that row 0 holds.
  Shape starts;     // The row of the first query.
  Shape lengths;    // The rows that take part.
  CacheUpdate cache;
};

class GroupQueryAttention final : public Operator {
 public:
  explicit GroupQueryAttention(Attributes& attributes)
      : heads_(read_head_count(attributes, "num_heads")),
        kv_heads_(read_head_count(attributes, "kv_num_heads")),
        scale_(attributes.get("scale", 0.0F)),
        softcap_(attributes.get("softcap", 0.0F)),
        window_(attributes.get<int64_t>("local_window_size", -1)),
        causal_(attributes.get("causal", true)),
        windowed_(attributes.get("sliding_window_cache", false)),
        rotary_(attributes.get("do_rotary", false)),
        interleaved_(attributes.get("rotary_interleaved", false)),
        smooth_(attributes.get<int64_t>("smooth_softmax", 0) == 1),
        stage_(attributes.get<int64_t>("qk_output", 0) == 2 ? cpu::ScoreStage::Weights : cpu::ScoreStage::Masked),
        codings_{{{attributes, "k_quant_type", kScales}, {attributes, "v_quant_type", kScales + 1}}} {
    if (attributes.has_input(1) != attributes.has_input(2) ||
        attributes.has_input(kPast) != attributes.has_input(kPast + 1)) {
      fail(ErrorCode::InvalidModel, "keys and values must be given together, both the new and the past ones");
    }
    if (window_ == 0 || (window_ > 0 && !causal_) || (window_ < 0 && windowed_)) {
      fail(ErrorCode::InvalidModel,
           "attribute 'local_window_size' is {}, which does not suit 'causal' or 'sliding_window_cache'", window_);
    }
    if (attributes.has_input(kNormWeights) || attributes.has_input(kNormWeights + 1)) {
      fail(ErrorCode::UnsupportedOperator, "q_norm_weight and k_norm_weight are not supported");
    }
    if (windowed_ && attributes.has_output(3))
      fail(ErrorCode::UnsupportedOperator, "a windowed cache gives no output_qk");
    attributes.ignore({"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 3}) io.set_type(i, single_or_half(io, 0));
    for (const int i : {0, 1}) io.set_type(1 + i, codings_[i].type(common_type(io, 0, 2)));
    const Dims x = shape_of_rank(io, 0, 3);
    const bool packed = !io.has_input(1);
    const Dims q{x[0], heads_, x[1], head_depth(x[2], packed ? heads_ + 2 * kv_heads_ : heads_)};
    io.set_shape(0, {q[0], q[2], heads_ * q[3]});
    const auto set_caches = [&](Dim length) {
      for (const int i : {0, 1}) io.set_shape(1 + i, {q[0], kv_heads_, length, codings_[i].stored(q[3])});
    };
    set_caches(Dim::unknown());
    const Dims k = packed ? Dims{q[0], kv_heads_, q[2], q[3]} : head_shape(io, 1, kv_heads_);
    const Dims v = packed ? k : head_shape(io, 2, kv_heads_);
    expect_attendable(q, k, v);
    unify(k[3], v[3], "the depths of the keys and the values");
    if (k[2] != 0) unify(k[2], q[2], "the numbers of queries and of new keys");
    const int64_t held =
        unify(cache_length(io, 0, q), cache_length(io, 1, q), "the lengths of the two caches").number();
    if (windowed_ && held < window_)
      fail(ErrorCode::InvalidArgument, "a cache of {} cannot hold a window of {}", held, window_);
    check_options(io, q);

    const Dims given = io.ints(kTotal);
    const int64_t least = windowed_ ? 1 : q[2].number();
    if (given.size() != 1 || given[0].number() < least) {
      fail(ErrorCode::InvalidArgument, "total_sequence_length is {}, but must be one number of at least {}", given,
           least);
    }
    const int64_t total = given[0].number();
    set_caches(windowed_ ? held : std::max(total, held));
    io.set_shape(3, {q[0], heads_, q[2], total});
    if (!io.has_input(kBias)) return;
    const Dims bias = shape_of_rank(io, kBias, 4);
    expect_broadcasts_to(bias, {q[0], heads_, q[2], std::max(total, bias[3].number())}, "attention_bias");
  }

  void prepare(Preparation& load) override { prepare_attention(load); }

  void run(Call& io) const override {
    auto [q, k, v] = split(io);
    const int64_t total = io.input_ints(kTotal)[0];
    // A prompt is padded on the right, so it starts at 0 however long it is.
    const bool prompt = total == q.length() && k.length() > 0 && !io.has_input(kQueryCounts);
    const Step step = plan(io, q.length(), k.length(), total, prompt);

    Tensor rotated[2];
    if (rotary_) {
      const Angles angles = Angles::at(io, io.input(kCos), io.input(kCos + 1), positions(io, step, q.length(), prompt));
      Tensor* storage = rotated;
      for (Heads<float>* part : {&q, &k}) {
        *storage = io.temporary(ElementType::Float32, part->shape);
        const Heads<float> result(*storage++, 0);
        angles.rotate(io, *part, result, io.input(kCos).shape()[1], interleaved_);
        *part = result;
      }
    }
    KvCache<float> keys(io, kPast, 1, codings_[0]);
    KvCache<float> values(io, kPast + 1, 2, codings_[1]);
    KvCache<float>::leave_copy(keys, values);
    cpu::Attention problem = attention_problem(io, q, keys.update(k, step.cache), values.update(v, step.cache), scale_);
    KvCache<float>::hand_over(keys, values, problem);
    if (!windowed_) problem.keys = total;
    problem.key_lengths = step.lengths.data();
    problem.causal = causal_;
    problem.causal_offsets = step.starts.data();
    problem.window = std::max<int64_t>(window_, 0);
    problem.softcap = softcap_;
    problem.zero_masked_rows = true;
    const Tensor bias = !io.has_input(kBias) ? Tensor() : windowed_ ? resident_bias(io, step) : io.input(kBias);
    if (io.has_input(kBias)) problem.mask = broadcast_view<float>(bias);
    const Floats zeros(smooth_ ? heads_ : 0, 0);
    problem.sinks = io.has_input(kSinks) ? io.input<float>(kSinks) : smooth_ ? zeros.data() : nullptr;
    attend(io, problem, stage_);
    if (io.has_output(3)) zero_hidden_scores(problem, io.output<float>(3));
  }

 private:
  Dim cache_length(const Inference& io, int part, const Dims& q) const {
    const CacheCoding& coding = codings_[part];
    coding.check(io, kv_heads_, q[3]);
    if (!io.has_input(kPast + part)) return 0;
    if (io.type(kPast + part) != coding.type(io.type(0))) {
      fail(ErrorCode::InvalidModel, "a cache has type {}, but must be {}", io.type(kPast + part),
           coding.type(io.type(0)));
    }
    return appended_shape(io.shape(kPast + part), {q[0], kv_heads_, 0, coding.stored(q[3])})[2];
  }

  void check_options(const Inference& io, const Dims& q) const {
    for (const int i : {kLastKeys, kQueryCounts}) {
      if (i == kLastKeys || io.has_input(i)) unify(product(io.shape(i)), q[0], "the numbers of lengths and of batches");
    }
    if (io.has_input(kSinks)) unify(product(io.shape(kSinks)), heads_, "the numbers of sinks and of heads");
    if (!rotary_) return;
    if (2 * table_pairs(io, kCos, 2).number() > q[3].number()) {
      fail(ErrorCode::InvalidArgument, "the rotary tables have {} pairs, but a head has {} elements", io.shape(kCos)[1],
           q[3]);
    }
    if (io.has_input(kPositions)) expect_broadcasts_to(shape_of_rank(io, kPositions, 2), {q[0], q[2]}, "position_ids");
  }

  // How many of so many tokens a cache holds. A windowed one evicts all of its slack at once.
  int64_t retained(int64_t tokens, int64_t capacity) const {
    if (!windowed_ || tokens <= capacity) return tokens;
    return window_ + (tokens - capacity - 1) % (capacity - window_ + 1);
  }

  Step plan(const Call& io, int64_t queries, int64_t new_keys, int64_t total, bool prompt) const {
    const int64_t held = io.has_input(kPast) ? io.input(kPast).shape()[2] : 0;
    const Shape lasts = io.input_ints(kLastKeys);
    const Shape counts = io.has_input(kQueryCounts) ? io.input_ints(kQueryCounts) : Shape(lasts.size(), queries);
    Step step;
    step.cache.room = windowed_ ? held + new_keys : std::max(total, held);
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
      if (!windowed_) continue;
      step.cache.retained.push_back(retained(tokens, held));
      step.cache.ends.push_back(tokens - evicted);
    }
    return step;
  }

  std::array<Heads<float>, 3> split(const Call& io) const {
    const Tensor& x = io.input(0);
    if (io.has_input(1)) return {{{x, heads_}, {io.input(1), kv_heads_}, {io.input(2), kv_heads_}}};
    const int64_t depth = x.shape()[2] / (heads_ + 2 * kv_heads_);
    return {{{x, heads_, 0, heads_ * depth},
             {x, kv_heads_, heads_ * depth, kv_heads_ * depth},
             {x, kv_heads_, (heads_ + kv_heads_) * depth, kv_heads_ * depth}}};
  }

  static Tensor positions(const Call& io, const Step& step, int64_t length, bool prompt) {
    if (io.has_input(kPositions)) {
      // Of a prompt's positions only the first counts.
      const bool counts_up = prompt && io.input(kPositions).size() > 0;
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

  int64_t heads_;
  int64_t kv_heads_;
  float scale_;
  float softcap_;
  int64_t window_;
  bool causal_;
  bool windowed_;
  bool rotary_;
  bool interleaved_;
  bool smooth_;
  cpu::ScoreStage stage_;
  std::array<CacheCoding, 2> codings_;
};

}  // namespace

void add_group_query_attention_ops(Registry& ops) {
  ops.add<GroupQueryAttention>("com.microsoft.GroupQueryAttention", since(1))
      .inputs(1, 17)
      .updates_cache(1, kPast)
      .updates_cache(2, kPast + 1);
}

}  // namespace whimbrel
