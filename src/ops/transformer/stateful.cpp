// The layers that take the place of attention and carry a state of fixed size from call to call.
#include <algorithm>
#include <cmath>

#include "cpu/activation/activation.h"
#include "cpu/attention/recurrence.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"
#include "ops/transformer/heads.h"

namespace whimbrel {
namespace {

void expect_shape(const Inference& io, int index, const Dims& wanted, std::string_view what) {
  const Dims shape = io.shape(index);
  if (!std::equal(shape.begin(), shape.end(), wanted.begin(), wanted.end(),
                  [](Dim a, Dim b) { return !differ(a, b); })) {
    fail(ErrorCode::InvalidArgument, "{} has shape {}, but must be {}", what, shape, wanted);
  }
}

class LinearAttention final : public Operator {
 public:
  explicit LinearAttention(Attributes& attributes)
      : query_heads_(read_head_count(attributes, "q_num_heads")),
        key_heads_(read_head_count(attributes, "kv_num_heads")),
        state_heads_(read_head_count(attributes, "v_num_heads", false)),
        scale_(attributes.get("scale", 0.0F)) {
    attributes.ignore({"chunk_size"});
    if (query_heads_ % key_heads_ != 0 ||
        (state_heads_ > 0 && (query_heads_ != key_heads_ || state_heads_ % key_heads_ != 0))) {
      fail(ErrorCode::InvalidModel, "{} query heads, {} key heads and {} value heads cannot be grouped", query_heads_,
           key_heads_, state_heads_);
    }
    if (state_heads_ == 0) state_heads_ = key_heads_;
    enum class Rule { GatedDelta, Gated, Delta, Linear };
    const auto rule = attributes.choice<Rule>("update_rule", {"gated_delta", "gated", "delta", "linear"});
    if (attributes.has_input(kDecay) != (rule == Rule::GatedDelta || rule == Rule::Gated) ||
        attributes.has_input(kBeta) != (rule == Rule::GatedDelta || rule == Rule::Delta)) {
      fail(ErrorCode::InvalidModel, "decay must be given just for a gated update_rule, and beta just for a delta one");
    }
  }

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, 2));
    for (const int i : {1, 2}) io.set_type(i, single_or_half(io, io.has_input(kState) ? kState : 0));
    const Dims q = shape_of_rank(io, 0, 3);
    const Dim depth = head_depth(q[2], query_heads_);
    const Dim width = head_depth(shape_of_rank(io, 2, 3)[2], state_heads_);
    const Dims state{q[0], state_heads_, depth, width};
    io.set_shape(0, {q[0], q[1], output_heads() * width});
    io.set_shape(1, state);
    io.set_shape(2, {q[0], q[1], state_heads_, depth, width});
    expect_shape(io, 1, {q[0], q[1], key_heads_ * depth}, "the key");
    expect_shape(io, 2, {q[0], q[1], state_heads_ * width}, "the value");
    if (io.has_input(kState)) expect_shape(io, kState, state, "past_state");
    const auto expect_either = [&](int index, Dim other, std::string_view what) {
      if (!io.has_input(index)) return;
      expect_shape(io, index, {q[0], q[1], differ(shape_of_rank(io, index, 3)[2], other) ? state_heads_ : other}, what);
    };
    expect_either(kDecay, state_heads_ * depth, "decay");
    expect_either(kBeta, 1, "beta");
  }

  void run(Call& io) const override {
    const Heads<float> q(io.input(0), query_heads_);
    const Heads<float> v(io.input(2), state_heads_);
    Tensor state = io.has_output(1)
                       ? io.output(1)
                       : io.temporary(ElementType::Float32, {q.shape[0], state_heads_, q.shape[3], v.shape[3]});
    if (io.has_input(kState)) {
      std::copy_n(io.input<float>(kState), state.size(), state.data<float>());
    } else {
      fill_zeros(state);
    }
    cpu::recur({.batches = q.shape[0],
                .length = q.length(),
                .query_heads = query_heads_,
                .key_heads = key_heads_,
                .state_heads = state_heads_,
                .output_heads = output_heads(),
                .key_depth = q.shape[3],
                .value_depth = v.shape[3],
                .scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<float>(q.shape[3])),
                .q = q.view,
                .k = Heads<float>(io.input(1), key_heads_).view,
                .v = v.view,
                .out = Heads<float>(io.output(0), output_heads()).writable(),
                .decay = gate(io, kDecay),
                .beta = gate(io, kBeta),
                .state = state.data<float>(),
                .history = io.has_output(2) ? io.output<float>(2) : nullptr},
               io.compute());
  }

 private:
  static constexpr int kState = 3;
  static constexpr int kDecay = 4;
  static constexpr int kBeta = 5;

  int64_t output_heads() const { return std::max(query_heads_, state_heads_); }

  // One value for all heads, one for each, or a row for each.
  cpu::HeadView<const float> gate(const Call& io, int index) const {
    if (!io.has_input(index)) return {};
    const Shape& shape = io.input(index).shape();
    const int64_t each = shape[2] / state_heads_;
    return {io.input<float>(index), shape[1] * shape[2], each, shape[2], each > 1 ? 1 : 0};
  }

  int64_t query_heads_;
  int64_t key_heads_;
  int64_t state_heads_;
  float scale_;
};

class CausalConvWithState final : public Operator {
 public:
  explicit CausalConvWithState(Attributes& attributes)
      : dilation_(attributes.get<int64_t>("dilation", 1)),
        silu_(attributes.choice<int>("activation", {"none", "silu", "swish"}) != 0) {
    if (dilation_ < 1) fail(ErrorCode::InvalidModel, "attribute 'dilation' is {}, but must be positive", dilation_);
  }

  void infer(Inference& io) const override {
    io.set_type(1, common_type(io, 0, kState));
    infer_like_input(io);
    single_or_half(io, 0);
    const Dims x = shape_of_rank(io, 0, 3);
    const Dim taps = shape_of_rank(io, 1, 3)[2];
    if (taps == 0) fail(ErrorCode::InvalidArgument, "the weight has no taps");
    const Dims state{x[0], x[1], (taps - 1) * dilation_};
    io.set_shape(1, state);
    expect_shape(io, 1, {x[1], 1, taps}, "the weight");
    if (io.has_input(kBias)) expect_shape(io, kBias, {x[1]}, "the bias");
    if (io.has_input(kState)) expect_shape(io, kState, state, "past_state");
  }

  void run(Call& io) const override {
    const Shape& shape = io.input(0).shape();
    const int64_t length = shape[2];
    const int64_t taps = io.input(1).shape()[2];
    const int64_t history = (taps - 1) * dilation_;
    const auto optional = [&](int index) { return io.has_input(index) ? io.input<float>(index) : nullptr; };
    const float* in = io.input<float>(0);
    const float* weights = io.input<float>(1);
    const float* bias = optional(kBias);
    const float* past = optional(kState);
    auto* out = io.output<float>(0);
    float* present = io.has_output(1) ? io.output<float>(1) : nullptr;
    const int64_t span = (Dim(history) + length).number();
    io.compute().parallel_ranges(
        shape[0] * shape[1], cpu::rows_per_grain(span), [&](int64_t begin, int64_t end, int /*worker*/) {
          const auto samples = io.compute().scratch<float>(span);
          std::fill_n(samples.data(), history, 0.0F);
          for (int64_t row = begin; row < end; ++row) {
            const int64_t channel = row % shape[1];
            if (past != nullptr) std::copy_n(past + row * history, history, samples.data());
            std::copy_n(in + row * length, length, samples.data() + history);
            if (present != nullptr) std::copy_n(samples.data() + length, history, present + row * history);
            float* sums = out + row * length;
            std::fill_n(sums, length, bias != nullptr ? bias[channel] : 0.0F);
            for (int64_t tap = 0; tap < taps; ++tap) {
              const float weight = weights[channel * taps + tap];
              for (int64_t i = 0; i < length; ++i) sums[i] += weight * samples[tap * dilation_ + i];
            }
          }
          float* first = out + begin * length;
          if (silu_) cpu::activate({cpu::ActivationKind::Silu, 1}, first, first, (end - begin) * length);
        });
  }

 private:
  static constexpr int kBias = 2;
  static constexpr int kState = 3;

  int64_t dilation_;
  bool silu_;
};

}  // namespace

void add_stateful_ops(Registry& ops) {
  ops.add<LinearAttention>("LinearAttention", since(27)).inputs(3, 6);
  ops.add<CausalConvWithState>("CausalConvWithState", since(27)).inputs(2, 4);
}

}  // namespace whimbrel
