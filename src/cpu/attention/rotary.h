#pragma once

#include "cpu/attention/attention.h"

namespace whimbrel::cpu {

// Turns each of the first `pairs` pairs (a, b) of a row into (a cos - b sin, b cos + a sin), and copies the rest.
// Pair i is elements i and pairs + i, or 2i and 2i + 1 if interleaved. The rows of all views are contiguous.
struct Rotation {
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t pairs = 0;
  bool interleaved = false;
  HeadView<const float> in = {};
  HeadView<float> out = {};  // Overlaps no input.
  HeadView<const float> cos = {};
  HeadView<const float> sin = {};
  // How much further on in its row the cosine or sine for b is than that for a. Not for interleaved pairs.
  int64_t second_angle = 0;
};

void rotate(const Rotation& rotation, const Compute& compute);

}  // namespace whimbrel::cpu
