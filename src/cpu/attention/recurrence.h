#pragma once

#include "cpu/attention/attention.h"

namespace whimbrel::cpu {

// Linear attention. For each token, a head's [key_depth, value_depth] state S takes these steps:
//
//   S = exp(decay) S          row by row, if `decay` is given
//   v = beta (v - S^T k)      if `beta` is given
//   S = S + k v^T
//   out = scale S^T q
//
// Of each two numbers of heads, one divides the other, and neighbours share. The rows of q, k, v and out are
// contiguous.
struct LinearRecurrence {
  int64_t batches = 0;
  int64_t length = 0;
  int64_t query_heads = 0;
  int64_t key_heads = 0;
  int64_t state_heads = 0;  // Also those of v, decay and beta.
  int64_t output_heads = 0;
  int64_t key_depth = 0;
  int64_t value_depth = 0;
  float scale = 1;
  HeadView<const float> q = {};
  HeadView<const float> k = {};
  HeadView<const float> v = {};
  HeadView<float> out = {};
  HeadView<const float> decay = {};
  HeadView<const float> beta = {};
  float* state = nullptr;    // [batches, state_heads, key_depth, value_depth], read and written.
  float* history = nullptr;  // If not null, [batches, length, state_heads, key_depth, value_depth].
};

void recur(const LinearRecurrence& problem, const Compute& compute);

}  // namespace whimbrel::cpu
