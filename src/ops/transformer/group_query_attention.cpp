// com.microsoft's GroupQueryAttention. Its caches may be longer than what they hold: seqlens_k tells how much that is.
#include <algorithm>
#include <array>

#include "ops/registry.h"
#include "ops/transformer/angles.h"

namespace whimbrel {
namespace {

class GroupQueryAttention final : public Operator {
 public:
  explicit GroupQueryAttention(Attributes& attributes)
      : heads_(read_head_count(attributes, "num_heads")),
        kv_heads_(read_head_count(attributes, "kv_num_heads")),
        scale_(attributes.get("scale", 0.0F)),
        softcap_(attributes.get("softcap", 0.0F)),
        window_(attributes.get<int64_t>("local_window_size", -1)),
        causal_(attributes.get("causal", true)),
        rotary_(attributes.get("do_rotary", false)),
        interleaved_(attributes.get("rotary_interleaved", false)),
        smooth_(attributes.get<int64_t>("smooth_softmax", 0) == 1),
        stage_(attributes.get<int64_t>("qk_output", 0) == 2 ? cpu::ScoreStage::Weights : cpu::ScoreStage::Masked) {
    if (attributes.has_input(1) != attributes.has_input(2) ||
        attributes.has_input(kPast) != attributes.has_input(kPast + 1)) {
      fail(ErrorCode::InvalidModel, "keys and values must be given together, both the new and the past ones");
    }
    if (window_ == 0 || (window_ > 0 && !causal_)) {
      fail(ErrorCode::InvalidModel, "attribute 'local_window_size' is {}, but must be -1, or positive if causal",
           window_);
    }
    refuse_extensions(attributes);
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 1, 2, 3}) io.set_type(i, single_or_half(io, 0));
    common_type(io, 0, kPast + 1);
    const Dims x = shape_of_rank(io, 0, 3);
    const bool packed = !io.has_input(1);
    const Dims q{x[0], heads_, x[1], head_depth(x[2], packed ? heads_ + 2 * kv_heads_ : heads_)};
    io.set_shape(0, {q[0], q[2], heads_ * q[3]});
    for (const int i : {1, 2}) io.set_shape(i, {q[0], kv_heads_, Dim::unknown(), q[3]});
    const Dims k = packed ? Dims{q[0], kv_heads_, q[2], q[3]} : head_shape(io, 1, kv_heads_);
    const Dims v = packed ? k : head_shape(io, 2, kv_heads_);
    expect_attendable(q, k, v);
    unify(k[3], v[3], "the depths of the keys and the values");
    if (k[2] != 0) unify(k[2], q[2], "the numbers of queries and of new keys");
    Dim past = 0;
    if (io.has_input(kPast)) {
      past = unify(appended_shape(io.shape(kPast), k)[2], appended_shape(io.shape(kPast + 1), v)[2],
                   "the lengths of the two caches") -
             k[2];
    }
    unify(product(io.shape(kLastKeys)), q[0], "the numbers of lengths in seqlens_k and of batches");
    if (io.has_input(kSinks)) unify(product(io.shape(kSinks)), heads_, "the numbers of sinks and of heads");
    if (rotary_ && 2 * table_pairs(io, kCos, 2).number() > q[3].number()) {
      fail(ErrorCode::InvalidArgument, "the rotary tables have {} pairs, but a head has {} elements", io.shape(kCos)[1],
           q[3]);
    }
    if (rotary_ && io.has_input(kPositions)) {
      expect_broadcasts_to(shape_of_rank(io, kPositions, 2), {q[0], q[2]}, "position_ids");
    }

    const Dims given = io.ints(kTotal);
    if (given.size() != 1 || given[0].number() < q[2].number()) {
      fail(ErrorCode::InvalidArgument, "total_sequence_length is {}, but must be one number of at least {}", given,
           q[2]);
    }
    const int64_t total = given[0].number();
    for (const int i : {1, 2}) io.set_shape(i, {q[0], kv_heads_, std::max(total, past.number()), q[3]});
    io.set_shape(3, {q[0], heads_, q[2], total});
    if (io.has_input(kBias)) {
      const Dims bias = shape_of_rank(io, kBias, 4);
      expect_broadcasts_to(bias, {q[0], heads_, q[2], std::max(total, bias[3].number())}, "attention_bias");
    }
  }

  void run(Call& io) const override {
    auto [q, k, v] = split(io);
    const int64_t total = io.input_ints(kTotal)[0];
    const int64_t held = io.has_input(kPast) ? io.input(kPast).shape()[2] : 0;
    Shape lengths = io.input_ints(kLastKeys);
    Shape starts(lengths.size(), 0);
    for (size_t batch = 0; batch < lengths.size(); ++batch) {
      const int64_t last = lengths[batch];
      // A prompt is padded on the right, so it starts at 0 however long it is.
      const bool prompt = total == q.length() && k.length() > 0;
      if (last < 0 || last >= total || (!prompt && (last + 1 < q.length() || last + 1 - k.length() > held))) {
        fail(ErrorCode::InvalidArgument,
             "seqlens_k holds {}, which does not fit {} new tokens, a cache of {} and a total of {}", last, q.length(),
             held, total);
      }
      lengths[batch] = last + 1;
      starts[batch] = prompt ? 0 : last + 1 - q.length();
    }

    Tensor turned[2];
    if (rotary_) {
      const Angles angles =
          Angles::at(io, io.input(kCos), io.input(kCos + 1), positions(io, starts, q.length(), total));
      Tensor* storage = turned;
      for (Heads<float>* part : {&q, &k}) {
        *storage = io.temporary(ElementType::Float32, part->shape);
        const Heads<float> result(*storage++, 0);
        angles.rotate(io, *part, result, io.input(kCos).shape()[1], interleaved_);
        *part = result;
      }
    }
    Tensor caches[2];
    const int64_t room = std::max(total, held);
    const Shape& kept = k.length() > 0 ? starts : lengths;
    cpu::Attention problem = attention_problem(io, q, extend_cache(io, 0, k, kept, room, caches[0]),
                                               extend_cache(io, 1, v, kept, room, caches[1]), scale_);
    problem.keys = total;
    problem.key_lengths = lengths.data();
    problem.causal = causal_;
    problem.causal_offsets = starts.data();
    problem.window = std::max<int64_t>(window_, 0);
    problem.softcap = softcap_;
    problem.zero_masked_rows = true;
    if (io.has_input(kBias)) problem.mask = broadcast_view<float>(io.input(kBias));
    const Floats zeros(smooth_ ? heads_ : 0, 0);
    problem.sinks = io.has_input(kSinks) ? io.input<float>(kSinks) : smooth_ ? zeros.data() : nullptr;
    attend(io, problem, stage_);
    if (io.has_output(3)) zero_hidden_scores(problem, io.output<float>(3));
  }

 private:
  static constexpr int kPast = 3;
  static constexpr int kLastKeys = 5;
  static constexpr int kTotal = 6;
  static constexpr int kCos = 7;
  static constexpr int kPositions = 9;
  static constexpr int kBias = 10;
  static constexpr int kSinks = 11;

  static void refuse_extensions(Attributes& attributes) {
    for (const char* name : {"k_quant_type", "v_quant_type"}) {
      if (attributes.get<std::string>(name, "NONE") != "NONE")
        fail(ErrorCode::UnsupportedOperator, "a quantized cache is not supported");
    }
    if (attributes.get("sliding_window_cache", false)) {
      fail(ErrorCode::UnsupportedOperator, "attribute 'sliding_window_cache' is not supported");
    }
    for (int i = kSinks + 1; i < attributes.inputs(); ++i) {
      if (attributes.has_input(i)) fail(ErrorCode::UnsupportedOperator, "input {} is not supported", i);
    }
    attributes.ignore({"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});
  }

  static void zero_hidden_scores(const cpu::Attention& problem, float* scores) {
    for (int64_t row = 0; row < problem.batches * problem.heads * problem.queries; ++row, scores += problem.keys) {
      const cpu::KeyRange visible = problem.visible_keys(row / problem.queries / problem.heads, row % problem.queries);
      std::fill(scores, scores + visible.begin, 0.0F);
      std::fill(scores + visible.end, scores + problem.keys, 0.0F);
    }
  }

  std::array<Heads<float>, 3> split(const Call& io) const {
    const Tensor& x = io.input(0);
    if (io.has_input(1)) return {{{x, heads_}, {io.input(1), kv_heads_}, {io.input(2), kv_heads_}}};
    const int64_t depth = x.shape()[2] / (heads_ + 2 * kv_heads_);
    return {{{x, heads_, 0, heads_ * depth},
             {x, kv_heads_, heads_ * depth, kv_heads_ * depth},
             {x, kv_heads_, (heads_ + kv_heads_) * depth, kv_heads_ * depth}}};
  }

  static Tensor positions(const Call& io, const Shape& starts, int64_t length, int64_t total) {
    if (!io.has_input(kPositions)) return counted_positions(io, starts, length);
    // Of a prompt's positions only the first counts.
    const bool prompt = total == length && io.input(kPositions).size() > 0;
    return prompt ? counted_positions(io, {*io.input<int64_t>(kPositions)}, length) : io.input(kPositions);
  }

  // For each batch, `kept` rows of the past, then the new ones, then zeros. `part` is 0 for keys and 1 for values.
  static Heads<float> extend_cache(Call& io, int part, const Heads<float>& fresh, const Shape& kept, int64_t room,
                                   Tensor& storage) {
    const Shape sizes{fresh.shape[0], fresh.shape[1], room, fresh.shape[3]};
    storage = io.has_output(1 + part) ? io.output(1 + part) : io.temporary(ElementType::Float32, sizes);
    Heads<float> present(storage, 0);
    for (int64_t batch = 0; batch < sizes[0]; ++batch) {
      if (kept[batch] > 0) Heads<float>(io.input(kPast + part), 0).copy_rows(batch, kept[batch], present, 0);
      fresh.copy_rows(batch, fresh.length(), present, kept[batch]);
      const int64_t used = kept[batch] + fresh.length();
      for (int64_t head = 0; head < sizes[1]; ++head) {
        std::fill_n(present.writable().at(batch, head, used), (room - used) * sizes[3], 0.0F);
      }
    }
    return present;
  }

  int64_t heads_;
  int64_t kv_heads_;
  float scale_;
  float softcap_;
  int64_t window_;
  bool causal_;
  bool rotary_;
  bool interleaved_;
  bool smooth_;
  cpu::ScoreStage stage_;
};

}  // namespace

void add_group_query_attention_ops(Registry& ops) {
  ops.add<GroupQueryAttention>("com.microsoft.GroupQueryAttention", since(1)).inputs(1, 17);
}

}  // namespace whimbrel
