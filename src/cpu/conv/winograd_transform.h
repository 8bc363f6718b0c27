// Winograd's method computes `outputs` neighbouring results of a filter from `points` products, by evaluating filter
// and input as polynomials at those points: 0, some pairs +p and -p, and infinity, in that order.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/activation/epilogue.h"

namespace whimbrel::cpu {

inline constexpr int kMostPoints = 10;

// The positive point of each pair. These amplify rounding errors least, in a search over multiples of 1/8.
constexpr std::array<double, 4> winograd_pairs(int points) {
  if (points == 4) return {1};
  if (points == 6) return {0.625, 1.5};
  if (points == 8) return {1, 0.5, 2};
  return {0.375, 0.875, 1.25, 2.25};
}

// The input pixels of one tile, `points` along each transformed axis, to one row in each point's matrix.
struct InputTile {
  const float* in;
  int64_t origin;  // The offset of the first pixel, which may lie in the padding.
  int64_t row_step;
  int64_t column_step;
  uint32_t rows_inside;  // A bit for each row, and each column, that is not padding.
  uint32_t columns_inside;
  int64_t channels;
  const float* zeros;  // One pixel of them.
  float* points;       // Has room for whole vectors.
  int64_t point_stride;
};

// The reverse, for a range of output channels. Only the first `rows` x `columns` outputs are written.
struct OutputTile {
  const float* points;
  int64_t point_stride;
  int64_t channels;
  float* out;
  int64_t row_step;
  int64_t column_step;
  int64_t rows;
  int64_t columns;
  Epilogue epilogue;  // The residual steps like the output.
};

struct WinogradForm {
  int axes;  // 1 transforms the width alone, and 2 the height as well.
  int points;
  int outputs;
  // False if the tile holds a value that is not finite, or so much larger than its neighbours that its rounding error
  // would swamp the outputs that do not depend on it.
  bool (*transform_input)(const InputTile&);
  void (*transform_output)(const OutputTile&);

  int taps() const { return points - outputs + 1; }
};

using WinogradForms = std::array<WinogradForm, 7>;

const WinogradForms& winograd_forms();

}  // namespace whimbrel::cpu
