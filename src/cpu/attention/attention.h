#pragma once

#include <cstdint>

#include "base/compute.h"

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

// out = softmax(scores) * v, where the score of a query and a key is made in this order:
//
//   s = scale * dot(q, k)
//   s = softcap * tanh(s / softcap)   if softcap > 0
//   s = keep ? s : fill               if `keep` is given
//   s = s + mask                      if `mask` is given
//
// Keys that `causal`, `window` or `key_lengths` rule out take no part at all.
struct Attention {
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`; query head h reads head h / (heads / kv_heads) of k and v.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_depth = 0;
  int64_t value_depth = 0;

  HeadView<const float> q = {};  // [batches, heads, queries, key_depth]
  HeadView<const float> k = {};  // [batches, kv_heads, keys, key_depth]; swap two strides for a transposed K.
  HeadView<const float> v = {};  // [batches, kv_heads, keys, value_depth]
  HeadView<float> out = {};      // [batches, heads, queries, value_depth]; overlaps no input.

  float scale = 1;
  float softcap = 0;
  HeadView<const uint8_t> keep = {};  // [batches, heads, queries, keys]
  bool invert_keep = false;           // Keep where the byte is zero, as in masked_fill.
  float fill = 0;
  HeadView<const float> mask = {};  // [batches, heads, queries, keys]

  // Query i stands at position i + causal_offset (+ causal_offsets[batch], where given) among the keys. With `causal`
  // it sees no later key, and with a `window` no key that is `window` or more positions earlier.
  bool causal = false;
  int64_t causal_offset = 0;
  const int64_t* causal_offsets = nullptr;
  int64_t window = 0;
  const int64_t* key_lengths = nullptr;  // One a batch: the keys from there on are never read.

  // A query whose scores are all -inf gives zeros with this, and otherwise NaN, as a plain softmax does.
  bool zero_masked_rows = false;
};

// Never holds a whole score matrix. Results are the same bit for bit at every thread count.
void attention(const Attention& problem, Compute& compute);

}  // namespace whimbrel::cpu
