// Winograd's method for 1-D convolutions of integers, at the points 0, ±1, ±2, ±1/2 and infinity.
//
// Scaled to whole numbers, its transforms keep activations and weights within 16 bits. The sums may wrap, because the
// output transform works modulo 2^32, where its odd divisors have inverses. It leaves eight times each sum, so the
// results are exact as long as that fits.
#pragma once

#include "cpu/int8/integer_product.h"

namespace whimbrel::cpu {

// Whether packing should leave the weights fit for it, as Dot::Words.
bool suits_winograd(const ConvSpec& spec);
// The weights are transformed in each call, which only a long input repays.
bool winograd_pays(const IntegerWeights& weights, const ConvShape& shape, const IntegerProduct& product);

// Activations as Dot::Words stages them: one line for each item of the batch, padding included.
struct StagedLines {
  const int16_t* data;
  int64_t length;
};

void integer_winograd(const IntegerWeights& weights, const ConvShape& shape, StagedLines input,
                      const IntegerProduct& product, const Compute& compute);

// What the threads of one call share. A filter is cut into segments of `taps`, whose products are summed at each point.
struct IntegerWinogradCall {
  static constexpr int64_t kPoints = 8;

  const IntegerWeights& weights;
  const IntegerProduct& product;
  StagedLines input;
  int64_t out_length;
  int64_t taps;
  int64_t segments;
  // Tile t of a line starts at t % dilation in span t / dilation, where a span is outputs() * dilation long.
  int64_t line_tiles;
  // [panel, point, pair of depth, column, 2]
  int16_t* transformed_weights = nullptr;

  int64_t outputs() const { return kPoints + 1 - taps; }
  int64_t depth() const { return segments * weights.spec().in_channels; }
  // Of a tile's transformed input at one point, with room for the overrun of the widest vector.
  int64_t row_words() const { return depth() + 32; }
};

inline constexpr int64_t kMostWinogradTiles = 48;

void transform_winograd_panel(const IntegerWinogradCall& call, int64_t panel);
// `scratch` has kPoints * row_words() for each of the tiles, rounded up to kIntegerTileRows.
void multiply_winograd_tiles(const IntegerWinogradCall& call, int64_t first, int64_t count, int16_t* scratch);

}  // namespace whimbrel::cpu
