// The steps of attention between its two products, on one block of queries of one head.
#pragma once

#include <cstdint>

#include "cpu/attention/attention.h"

namespace whimbrel::cpu {

struct QueryBlock {
  const Attention* problem;
  int64_t batch;
  int64_t head;
  int64_t first_query;
  int64_t rows;
  const KeyRange* visible;  // For each row, the keys that position and length allow.
  const KeyRange* kept;     // Null, or for each row the span of the visible keys that `keep` keeps.
};

// The running softmax of a block: for each row the largest score so far, the sum of exp(score - largest), and the
// values weighted in the same way.
struct RunningSoftmax {
  float* largest;
  float* sums;
  float* values;
  int64_t value_stride;  // A whole number of vectors.
  bool started;          // False at the first keys, when the three hold nothing yet.
};

struct ScoreKernels {
  // Turns the dot products with `keys` into weights in place, and brings `running` to their scale. Each row of `scores`
  // has room for a whole number of vectors.
  void (*weigh)(const QueryBlock& block, KeyRange keys, float* scores, int64_t stride, const RunningSoftmax& running);

  // Divides the weighted values by their sums, into the output.
  void (*write_rows)(const QueryBlock& block, const RunningSoftmax& running);

  // The span of a row's visible keys that `keep` keeps, whose columns must be adjacent. Empty if there are none.
  KeyRange (*kept_keys)(const Attention& problem, int64_t batch, int64_t head, int64_t query);

  // Narrows a row's visible keys to those that its masks leave any weight, given that no dot product exceeds `bound` in
  // magnitude. `scratch` holds the keys and one more vector.
  KeyRange (*keys_with_weight)(const QueryBlock& block, int64_t row, float bound, float* scratch);

  // The largest magnitude among a whole number of vectors: NaN if any is.
  float (*largest_magnitude)(const float* values, int64_t count);
};

const ScoreKernels& score_kernels();

}  // namespace whimbrel::cpu
