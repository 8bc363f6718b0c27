#pragma once

#include "ops/transformer/heads.h"

namespace whimbrel {

// The cosines and sines of a rotary embedding, as [batch, length, pairs] or what broadcasts to that.
struct Angles {
  // The rows of two [positions, pairs] tables at `positions`, which is [batch or 1, length].
  static Angles at(const Call& io, const Tensor& cos, const Tensor& sin, const Tensor& positions);

  // Turns the first `pairs` pairs of each row of `in`.
  void rotate(const Call& io, const Heads<float>& in, const Heads<float>& out, int64_t pairs, bool interleaved) const;

  Tensor cos;
  Tensor sin;
};

// Throws InvalidArgument unless the table has that row.
int64_t checked_position(int64_t position, const Tensor& table);

// Positions [starts.size(), length] that count up from each start.
Tensor counted_positions(const Call& io, const Shape& starts, int64_t length);

// The number of pairs that the tables in inputs `cos` and `cos + 1`, of that rank, hold for a position.
Dim table_pairs(const Inference& io, int cos, int rank);

}  // namespace whimbrel
