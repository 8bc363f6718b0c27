#include "ops/transformer/fused_attention.h"

#include <algorithm>
#include <array>

#include "cpu/attention/attention.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"
#include "ops/transformer/heads.h"
#include "ops/transformer/row_ranges.h"

namespace whimbrel {
namespace {

constexpr size_t kRank = 4;

template <class Sizes>
Sizes permuted(const Sizes& sizes, const Ints& order) {
  if (order.empty()) return sizes;
  Sizes result;
  for (const int64_t axis : order) result.push_back(sizes[axis]);
  return result;
}

template <class Sizes>
Sizes without_last(const Sizes& sizes, int count) {
  return {sizes.begin(), sizes.end() - count};
}

// A tensor, transposed by `order`, as [batch, head, row, column].
template <class T>
cpu::HeadView<T> head_view(T* data, const Shape& shape, const Ints& order) {
  const Shape own = permuted(broadcast_strides(shape, shape.size()), order);
  std::array<int64_t, kRank> strides{};
  std::copy(own.begin(), own.end(), strides.end() - own.size());
  return {data, strides[0], strides[1], strides[2], strides[3]};
}

// What fuse_attention makes of Softmax(scale * Q K + mask) V, with the broadcasting of the nodes that it replaces.
// Inputs: Q, K (with the keys along its last axis) and V, all of one rank from 2 to 4, then the optional mask to add,
// and the optional condition under which a score is kept. Each `order` is a Transpose that has been taken over, and
// each head of K and V counts `repeats` times. With RowRanges as the last input, Q, K, V and the result are packed.
// The optional second output is the softmax, over whose leading axes V must not broadcast.
// With past keys and values, K and V are appended to those along axis 2 as Concat would, and the results are outputs
// too.
class FusedAttention final : public OperatorWithSpec<AttentionSpec> {
 public:
  explicit FusedAttention(Attributes& attributes) : output_order_(attributes.get<Ints>("output_order", {})) {
    spec_.orders = {attributes.require<Ints>("q_order"), attributes.require<Ints>("k_order"),
                    attributes.require<Ints>("v_order")};
    spec_.inverse_output_order.resize(output_order_.size());
    for (size_t i = 0; i < output_order_.size(); ++i)
      spec_.inverse_output_order[output_order_[i]] = static_cast<int64_t>(i);
    spec_.repeats = attributes.get<int64_t>("repeats", 1);
    const bool is_guarded = attributes.require<bool>("guarded");
    spec_.settings = {.scale = attributes.require<float>("scale"),
                      .invert_keep = attributes.require<bool>("invert_keep"),
                      .adds_fill = attributes.get("adds_fill", false),
                      .fill = attributes.require<float>("fill"),
                      .zero_masked_rows = is_guarded,
                      .zero_nan_rows = is_guarded};
  }

  void infer(Inference& io) const override {
    for (const int i : {0, 1, 2, 3}) io.set_type(i, ElementType::Float32);
    for (const int part : {1, 2}) {
      if (io.has_input(fused_attention::kPastKeys))
        io.set_shape(fused_attention::kPresentKeys + part - 1, whole_shape(io, part));
    }
    const auto [q, k, v] = std::array{operand(io, 0), operand(io, 1), operand(io, 2)};
    unify(q.back(), k.end()[-2], "the depths of the queries and the keys");
    Dims scores = broadcast(without_last(q, 2), without_last(k, 2));
    scores.push_back(q.end()[-2]);
    scores.push_back(k.back());
    const bool is_packed =
        io.has_input(fused_attention::kRanges) && !RowRanges(io.tensor(fused_attention::kRanges)).is_all();
    for (const int mask : {fused_attention::kKeep, fused_attention::kMask}) {
      if (io.has_input(mask)) scores = broadcast(scores, is_packed ? Dims{io.shape(mask)[1], 1, 1} : io.shape(mask));
    }
    unify(scores.back(), v.end()[-2], "the numbers of keys and of values");
    Dims result = broadcast(without_last(scores, 2), without_last(v, 2));
    result.push_back(scores.end()[-2]);
    result.push_back(v.back());
    io.set_shape(0, permuted(result, output_order_));
    io.set_shape(1, scores);
  }

  void prepare(Preparation& load) override { prepare_attention(load); }

  void run(Call& io) const override {
    const bool appends = io.has_input(fused_attention::kPastKeys);
    const std::array<const Tensor*, 3> factors{&io.input(0),
                                               appends ? &io.output(fused_attention::kPresentKeys) : &io.input(1),
                                               appends ? &io.output(fused_attention::kPresentValues) : &io.input(2)};
    const auto view = [&](int index) {
      return head_view(factors[index]->data<float>(), factors[index]->shape(), spec_.orders[index]);
    };
    Shape result = permuted(io.output(0).shape(), spec_.inverse_output_order);
    while (result.size() < kRank) result.insert(result.begin(), 1);

    cpu::Attention problem = spec_.settings;
    problem.allow_bfloat16 = io.precision() == Precision::BFloat16;
    problem.batches = result[0];
    problem.heads = result[1];
    problem.kv_heads = result[1] / spec_.repeats;
    problem.queries = result[2];
    problem.keys = permuted(factors[2]->shape(), spec_.orders[2]).end()[-2];
    problem.key_depth = permuted(io.input(0).shape(), spec_.orders[0]).back();
    problem.value_depth = result[3];
    problem.zero_masked_rows |= problem.keys == 0;  // A product over no keys is zero.
    problem.q = view(0);
    problem.k = view(1);
    std::swap(problem.k.row_stride, problem.k.column_stride);
    problem.v = view(2);
    problem.out = head_view(io.output<float>(0), io.output(0).shape(), spec_.inverse_output_order);
    if (io.has_input(fused_attention::kMask))
      problem.mask = head_view(io.input<float>(fused_attention::kMask), io.input(fused_attention::kMask).shape(), {});
    if (io.has_input(fused_attention::kKeep)) {
      problem.keep = head_view(reinterpret_cast<const uint8_t*>(io.input<bool>(fused_attention::kKeep)),
                               io.input(fused_attention::kKeep).shape(), {});
    }
    if (appends) append(io, problem);
    if (io.has_input(fused_attention::kRanges) && !RowRanges(io.input(fused_attention::kRanges)).is_all())
      return attend_item_by_item(io, problem);
    cpu::attention(problem, io.compute(), io.has_output(1) ? io.output<float>(1) : nullptr);
    io.count_flops(result[0] * flops_of_item(problem, result[2], problem.keys));
  }

 private:
  static int64_t flops_of_item(const cpu::Attention& problem, int64_t queries, int64_t keys) {
    return 2 * problem.heads * queries * keys * (problem.key_depth + problem.value_depth);
  }

  // Writes the new rows. Attention copies the past, unless a cache is broadcast over its batches or heads.
  static void append(Call& io, cpu::Attention& problem) {
    const Tensor& past_keys = io.input(fused_attention::kPastKeys);
    const Tensor& past_values = io.input(fused_attention::kPastValues);
    const int64_t past = past_keys.shape()[2];
    const auto is_whole = [&](const Tensor& cache) {
      return cache.size() > 0 && cache.shape()[0] == problem.batches && cache.shape()[1] == problem.kv_heads &&
             cache.shape()[2] == past;
    };
    const bool leaves_copy = is_whole(past_keys) && is_whole(past_values);
    for (const int part : {0, 1}) {
      Tensor& present = io.output(fused_attention::kPresentKeys + part);
      const Shape& sizes = present.shape();
      int64_t to = 0;
      for (const Tensor* rows : {part == 0 ? &past_keys : &past_values, &io.input(1 + part)}) {
        const int64_t width = rows->shape()[2] * sizes[3];
        if (width > 0 && (!leaves_copy || to > 0))
          Mover(*rows, present)
              .copy_box({sizes[0] * sizes[1], width}, 0, {width, 1}, to, {sizes[2] * sizes[3], 1}, io.compute());
        to += width;
      }
    }
    if (!leaves_copy) return;
    problem.past_k = head_view(past_keys.data<float>(), past_keys.shape(), {});
    problem.past_v = head_view(past_values.data<float>(), past_values.shape(), {});
    problem.past_length = past;
  }

  // Of K or V, with its past.
  static Dims whole_shape(const Inference& io, int index) {
    const int past = fused_attention::kPastKeys + index - 1;
    return concatenated_shape(
        2, [&](int i) { return shape_of_rank(io, i == 0 ? past : index, kRank); }, 2);
  }

  static void attend_item_by_item(Call& io, const cpu::Attention& whole) {
    const RowRanges ranges(io.input(fused_attention::kRanges));
    const Shape offsets = ranges.offsets();
    const auto attend = [&](int64_t item, Compute compute) {
      cpu::Attention part = whole;
      part.queries = part.keys = ranges.count(item);
      for (auto* view : {&part.q, &part.k, &part.v}) view->data = view->at(0, 0, offsets[item]);
      part.out.data = part.out.at(0, 0, offsets[item]);
      if (part.mask.data != nullptr) part.mask.data = part.mask.at(item, 0);
      if (part.keep.data != nullptr) part.keep.data = part.keep.at(item, 0);
      cpu::attention(part, compute);
    };
    if (ranges.batch() >= 4 * io.compute().threads()) {
      io.compute().parallel_for(ranges.batch(), [&](int64_t item, int) { attend(item, io.compute().serial()); });
    } else {
      for (int64_t item = 0; item < ranges.batch(); ++item) attend(item, io.compute());
    }
    for (int64_t item = 0; item < ranges.batch(); ++item)
      io.count_flops(flops_of_item(whole, ranges.count(item), ranges.count(item)));
  }

  Dims operand(const Inference& io, int index) const {
    const auto rank = static_cast<int>(spec_.orders[index].size());
    const bool appends = index > 0 && io.has_input(fused_attention::kPastKeys);
    Dims sizes = permuted(appends    ? whole_shape(io, index)
                          : rank > 0 ? shape_of_rank(io, index, rank)
                                     : shape_of_rank(io, index, 2, kRank),
                          spec_.orders[index]);
    if (index > 0) sizes[1] = sizes[1] * spec_.repeats;
    return sizes;
  }

  Ints output_order_;
};

}  // namespace

void add_fused_attention_ops(Registry& ops) { ops.add<FusedAttention>("whimbrel.Attention", since(1)).inputs(3, 8); }

}  // namespace whimbrel
