// The standard's Attention.
#include <algorithm>
#include <limits>

#include "ops/registry.h"
#include "ops/tensor/as_type.h"
#include "ops/transformer/kv_cache.h"
#include "ops/transformer/specs.h"

namespace whimbrel {
namespace {

int64_t read_window(Attributes& attributes, std::string_view name) {
  const auto size = attributes.get<int64_t>(name, -1);
  if (size < -1) fail(ErrorCode::InvalidModel, "attribute '{}' is {}, but must be at least -1", name, size);
  // No tensor is longer, and positions can be added to it.
  return std::min<int64_t>(size, INT64_MAX / 4);
}

class Attention final : public OperatorWithSpec<StandardAttentionSpec> {
 public:
  explicit Attention(Attributes& attributes)
      : OperatorWithSpec({.heads = read_head_count(attributes, "q_num_heads", false),
                          .kv_heads = read_head_count(attributes, "kv_num_heads", false),
                          .scale = attributes.find<float>("scale"),
                          .softcap = attributes.get("softcap", 0.0F),
                          .causal = attributes.get("is_causal", false),
                          .left_window = read_window(attributes, "left_window_size"),
                          .right_window = read_window(attributes, "right_window_size")}),
        stage_(attributes.get<int64_t>("qk_matmul_output_mode", 0)) {
    // The softmax runs in float32, or in the double of its inputs.
    attributes.ignore({"softmax_precision"});
    if (stage_ < 0 || stage_ > 3) {
      fail(ErrorCode::InvalidModel, "attribute 'qk_matmul_output_mode' is {}, but must be from 0 to 3", stage_);
    }
    if (attributes.has_input(kPastKey) != attributes.has_input(kPastValue)) {
      fail(ErrorCode::InvalidModel, "past_key and past_value must be given together");
    }
    if (attributes.has_input(kPastKey) && attributes.has_input(kLengths)) {
      fail(ErrorCode::InvalidModel, "nonpad_kv_seqlen cannot be combined with past_key");
    }
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 1, 3}) io.set_type(i, common_type(io, 0, 1));
    io.set_type(2, io.type(2));
    const Dims q = head_shape(io, 0, spec_.heads);
    Dims k = head_shape(io, 1, spec_.kv_heads);
    Dims v = head_shape(io, 2, spec_.kv_heads);
    if (io.has_input(kPastKey)) {
      k = appended_shape(io.shape(kPastKey), k);
      v = appended_shape(io.shape(kPastValue), v);
    }
    expect_attendable(q, k, v);
    Dims scores{q[0], q[1], q[2], k[2]};
    io.set_shape(0, io.rank(0) == 3 ? Dims{q[0], q[2], q[1] * v[3]} : Dims{q[0], q[1], q[2], v[3]});
    io.set_shape(1, k);
    io.set_shape(2, v);
    io.set_shape(3, scores);
    if (io.has_input(kLengths)) unify(shape_of_rank(io, kLengths, 1)[0], q[0], "the numbers of lengths and of batches");
    if (!io.has_input(kMask)) return;
    const Dims mask = shape_of_rank(io, kMask, 1, 4);
    if (mask.back() != 1 && mask.back().number() < k[2].number()) scores.back() = mask.back();
    expect_broadcasts_to(mask, scores, "the mask");
  }

  void prepare(Preparation& load) override { prepare_attention(load); }

  void run(Call& io) const override {
    if (io.input(2).type() != io.input(0).type()) {
      fail(ErrorCode::UnsupportedOperator, "queries of type {} cannot attend to values of type {}", io.input(0).type(),
           io.input(2).type());
    }
    with_type<float, double>(io.input(0).type(), [&]<class T>() { run_as<T>(io); });
  }

 private:
  static constexpr int kMask = StandardAttentionSpec::kMask;
  static constexpr int kPastKey = StandardAttentionSpec::kPastKey;
  static constexpr int kPastValue = StandardAttentionSpec::kPastValue;
  static constexpr int kLengths = StandardAttentionSpec::kLengths;

  template <class T>
  void run_as(Call& io) const {
    KvCache<T> keys(io, kPastKey, 1);
    KvCache<T> values(io, kPastValue, 2);
    KvCache<T>::leave_copy(keys, values);
    const Heads<T> k = keys.append({io.input(1), spec_.kv_heads});
    const Heads<T> v = values.append({io.input(2), spec_.kv_heads});
    cpu::AttentionOf<T> problem = attention_problem(io, Heads<T>(io.input(0), spec_.heads), k, v, 0);
    KvCache<T>::hand_over(keys, values, problem);
    const VisibleKeys visible = spec_.configure(io, problem);
    problem.causal_offsets = visible.causal_offsets.data();
    problem.key_lengths = visible.key_lengths.data();
    Tensor terms;
    if (io.has_input(kMask) && io.input(kMask).type() == ElementType::Bool) {
      problem.keep = flag_view(io.input(kMask));
    } else if (io.has_input(kMask)) {
      terms = as_type(io, io.input(kMask), kElementType<T>);
      problem.mask = broadcast_view<T>(terms);
    }
    attend(io, problem, static_cast<cpu::ScoreStage>(stage_));
  }

  static cpu::HeadView<const uint8_t> flag_view(const Tensor& flags) {
    const Shape strides = broadcast_strides(flags.shape(), 4);
    return {static_cast<const uint8_t*>(flags.raw_data()), strides[0], strides[1], strides[2], strides[3]};
  }

  int64_t stage_;
};

}  // namespace

template <class T>
VisibleKeys StandardAttentionSpec::configure(const Call& io, cpu::AttentionOf<T>& problem) const {
  if (scale) problem.scale = *scale;
  problem.softcap = softcap;
  problem.zero_masked_rows = true;
  problem.causal = causal || right_window >= 0;
  problem.lookahead = causal ? 0 : right_window;
  problem.window = left_window + 1;
  if (io.has_input(kMask) && io.input(kMask).type() == ElementType::Bool) {
    problem.adds_fill = true;
    problem.fill = -std::numeric_limits<float>::infinity();
  }
  // A mask that is too short hides the keys beyond it, unless it has one column, which broadcasts.
  const int64_t columns = io.has_input(kMask) ? io.input(kMask).shape().back() : 1;
  VisibleKeys visible{Shape(problem.batches, io.has_input(kPastKey) ? io.input(kPastKey).shape()[2] : 0),
                      Shape(problem.batches, columns == 1 ? problem.keys : columns)};
  for (int64_t batch = 0; io.has_input(kLengths) && batch < problem.batches; ++batch) {
    const int64_t length = io.input<int64_t>(kLengths)[batch];
    if (length < 0 || length > problem.keys)
      fail(ErrorCode::InvalidArgument, "nonpad_kv_seqlen holds {}, but there are {} keys", length, problem.keys);
    visible.causal_offsets[batch] = length - problem.queries;
    visible.key_lengths[batch] = std::min(visible.key_lengths[batch], length);
  }
  return visible;
}

template VisibleKeys StandardAttentionSpec::configure(const Call&, cpu::Attention&) const;

void add_attention_ops(Registry& ops) {
  ops.add<Attention>("Attention", since(23)).inputs(3, 6);
  ops.add<Attention>("Attention", since(24)).inputs(3, 7);
}

}  // namespace whimbrel
