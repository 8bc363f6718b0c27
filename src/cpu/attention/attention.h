#pragma once

#include <algorithm>
#include <cstdint>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

// A view of [batch, head, row, column] with strides in elements. A stride of 0 broadcasts.
template <typename T>
struct HeadView {
  T* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  T* at(int64_t batch, int64_t head, int64_t row = 0) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const KeyRange&) const = default;
};

// out = softmax(scores) * v, where the score of a query and a key is made in this order:
//
//   s = scale * dot(q, k)
//   s = softcap * tanh(s / softcap)   if softcap > 0
//   s = keep ? s : fill               if `keep` is given
//   s = s + mask                      if `mask` is given
//
// Keys that `causal`, `window` or `key_lengths` rule out take no part at all.
template <typename T>
struct AttentionOf {
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`; query head h reads head h / (heads / kv_heads) of k and v.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_depth = 0;
  int64_t value_depth = 0;

  HeadView<const T> q = {};  // [batches, heads, queries, key_depth]
  HeadView<const T> k = {};  // [batches, kv_heads, keys, key_depth]; swap two strides for a transposed K.
  HeadView<const T> v = {};  // [batches, kv_heads, keys, value_depth]
  HeadView<T> out = {};      // [batches, heads, queries, value_depth]; overlaps no input.

  T scale = 1;
  float softcap = 0;
  HeadView<const uint8_t> keep = {};  // [batches, heads, queries, keys]
  bool invert_keep = false;           // Keep where the byte is zero, as in masked_fill.
  bool adds_fill = false;             // A score that is not kept becomes s + fill.
  float fill = 0;
  HeadView<const T> mask = {};  // [batches, heads, queries, keys]

  // Query i stands at position i + causal_offset (+ causal_offsets[batch], where given) among the keys. With `causal`
  // it sees no key more than `lookahead` positions later, and with a `window` none that is `window` or more earlier.
  bool causal = false;
  int64_t lookahead = 0;
  int64_t causal_offset = 0;
  const int64_t* causal_offsets = nullptr;
  int64_t window = 0;
  const int64_t* key_lengths = nullptr;  // One a batch: the keys from there on are never read.

  // A query whose scores are all -inf gives every key a weight of zero with this, and otherwise NaN, as a plain softmax
  // does.
  bool zero_masked_rows = false;
  // The same for a query whose softmax is NaN for another reason.
  bool zero_nan_rows = false;
  // One a head: a score that joins the softmax and has no value.
  const T* sinks = nullptr;
  // A cache on its way to a longer array. The first `past_length` rows of k and v are not there yet, and attention()
  // copies them from here, while it reads them. All four must then have dense rows, and k and v must be writable.
  HeadView<const T> past_k = {};
  HeadView<const T> past_v = {};
  int64_t past_length = 0;
  // The factors of both products may be rounded, where that is faster. It needs the features of
  // bfloat16_product_kernel().
  bool allow_bfloat16 = false;

  int64_t key_length(int64_t batch) const {
    return key_lengths != nullptr ? std::clamp<int64_t>(key_lengths[batch], 0, keys) : keys;
  }

  int64_t kv_head(int64_t head) const { return head / (heads / kv_heads); }

  KeyRange visible_keys(int64_t batch, int64_t query) const {
    const int64_t length = key_length(batch);
    const int64_t next = query + 1 + causal_offset + (causal_offsets != nullptr ? causal_offsets[batch] : 0);
    return {window > 0 && next > window ? std::min(next - window, length) : 0,
            causal ? std::clamp<int64_t>(next + lookahead, 0, length) : length};
  }
};

using Attention = AttentionOf<float>;

// Never holds a whole score matrix. Results are the same bit for bit at every thread count. Unless `weights` is null
// it gets the softmax, as dense [batches, heads, queries, keys]; every key must then be visible.
void attention(const Attention& problem, Compute& compute, float* weights = nullptr);

enum class ScoreStage { Product, Capped, Masked, Weights };

// The same a row at a time, for float and double. Unless `scores` is null it gets the dense [batches, heads, queries,
// keys] scores of that stage.
template <typename T>
void plain_attention(const AttentionOf<T>& problem, ScoreStage stage, T* scores, Compute& compute);

}  // namespace whimbrel::cpu
