#include "cpu/int8/integer_winograd.h"

#include <algorithm>

#include "base/platform/cpu_info.h"
#include "base/threads/denormals.h"
#include "cpu/gemm/gemm.h"

namespace whimbrel::cpu {
namespace {

constexpr int64_t kPoints = IntegerWinogradCall::kPoints;
constexpr int64_t kDeepestTransform = (int64_t{1} << 28) / (255 * 255);
// Wider layers are those of short signals, and are better off with products of bytes.
constexpr int64_t kMostChannelPairs = int64_t{512} * 256;
constexpr int64_t kLeastRows = 384;

// The length of a segment that needs the fewest products for each output.
int64_t best_segment(int64_t taps) {
  const auto cost = [&](int64_t length) {
    return static_cast<double>(divide_up(taps, length)) / static_cast<double>(kPoints + 1 - length);
  };
  return std::min({3, 4, 5}, [&](int a, int b) { return cost(a) < cost(b); });
}

}  // namespace

bool suits_winograd(const ConvSpec& spec) {
  return spec.groups == 1 && spec.kernel[0] * spec.kernel[1] == 1 && spec.kernel[2] >= 3 && spec.strides[2] == 1 &&
         spec.in_channels >= 32 && spec.in_channels % 2 == 0 && spec.out_channels >= 16 &&
         spec.in_channels * spec.kernel[2] <= kDeepestTransform &&
         spec.in_channels * spec.out_channels <= kMostChannelPairs;
}

bool winograd_pays(const IntegerWeights& weights, const ConvShape& shape, const IntegerProduct& product) {
  const ConvSpec& spec = weights.spec();
  const bool is_line = shape.input[0] * shape.input[1] * shape.output[0] * shape.output[1] == 1 && shape.pads[0] == 0 &&
                       shape.pads[1] == 0;
  return weights.dot() == Dot::Words && suits_winograd(spec) && is_line && product.x_scale.size() <= 1 &&
         shape.batch * shape.output[2] >= kLeastRows && shape.output[2] >= 2 * kPoints * spec.dilations[2];
}

void integer_winograd(const IntegerWeights& weights, const ConvShape& shape, StagedLines input,
                      const IntegerProduct& product, const Compute& compute) {
  const ConvSpec& spec = weights.spec();
  const int64_t taps = best_segment(spec.kernel[2]);
  const int64_t dilation = spec.dilations[2];
  const int64_t line_tiles = divide_up(shape.output[2], (kPoints + 1 - taps) * dilation) * dilation;
  IntegerWinogradCall call{weights, product, input, shape.output[2], taps, divide_up(spec.kernel[2], taps), line_tiles};

  const int64_t panels = divide_up(spec.out_channels, integer_tile().columns);
  const Scratch<int16_t> transformed =
      compute.scratch<int16_t>(panels * integer_tile().columns * kPoints * call.depth());
  call.transformed_weights = transformed.data();
  compute.parallel_for(panels, [&](int64_t panel, int) { transform_winograd_panel(call, panel); });

  // A block's transformed input stays in L2 while the weights stream past it.
  const int64_t tiles = shape.batch * line_tiles;
  const int64_t tile_words = kPoints * call.row_words();
  const int64_t fitting = static_cast<int64_t>(cache_sizes().l2) / 2 / (2 * tile_words);
  const int64_t block = std::clamp(std::min(fitting, tiles / compute.threads()) / kIntegerTileRows * kIntegerTileRows,
                                   3 * kIntegerTileRows, kMostWinogradTiles);
  const Scratch<int16_t> scratch = compute.scratch<int16_t>(compute.threads() * block * tile_words);
  compute.parallel_for(divide_up(tiles, block), [&](int64_t index, int worker) {
    const FlushDenormals flush;
    multiply_winograd_tiles(call, index * block, std::min(block, tiles - index * block),
                            scratch.data() + worker * block * tile_words);
  });
}

}  // namespace whimbrel::cpu
