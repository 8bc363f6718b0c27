// The product kernels for bfloat16. Both factors are rounded to the nearest with ties to even, and sums are float32.
// Two neighbours along the depth take the place of one float, which suits AVX512-BF16, AMX and Arm's BF16 alike.
#include <algorithm>
#include <vector>

#include "cpu/gemm/pairs.h"

namespace whimbrel::cpu {
namespace {

// It scales before it rounds.
bool pack_pairs(const Weights& weights, void* panels) {
  // A panel at a time, so that the floats never exist in whole.
  std::vector<float> floats(weights.depth * panel_width());
  for (int64_t first = 0; first < weights.columns; first += panel_width()) {
    const Weights panel = weights.column_range(first, std::min(panel_width(), weights.columns - first));
    float_product_kernel().pack(panel, floats.data());
    round_panels_to_pairs(floats.data(), weights.depth, panel.columns,
                          static_cast<float*>(panels) + first * divide_up(weights.depth, 2));
  }
  return true;
}

void multiply_pairs(const MatrixBlock& block) {
  const int64_t pairs = block.depth / 2;
  multiply_pair_block({.a = {.data = static_cast<const float*>(block.a), .stride = block.a_stride / 2, .depth = pairs},
                       .rows = block.rows,
                       .columns = block.columns,
                       .panels = static_cast<const float*>(block.panels) + block.first_column * pairs,
                       .panel_depth = pairs,
                       .out = block.out,
                       .out_stride = block.out_stride,
                       .epilogue = block.epilogue,
                       .scratch = block.scratch});
}

constexpr ProductKernel kPairsKernel{.weight_type = ElementType::BFloat16,
                                     .activation_type = ElementType::BFloat16,
                                     .tile = float_tile_of(kPortableIsNeon ? Variant::Portable : Variant::Avx512),
                                     .depth_multiple = 2,
                                     .pack = pack_pairs,
                                     .multiply = multiply_pairs};

constexpr ProductKernel kTilesKernel{
    .weight_type = ElementType::BFloat16,
    .activation_type = ElementType::BFloat16,
    .tile = kAmxTile,
    .depth_multiple = 2,
    .pack = pack_pairs,
    .multiply = multiply_pairs,
    .scratch_bytes = [](int64_t rows, int64_t depth) { return pair_scratch_bytes(rows, divide_up(depth, 2)); }};

}  // namespace

const ProductKernel& bfloat16_pairs_kernel() { return kPairsKernel; }
const ProductKernel& bfloat16_tiles_kernel() { return kTilesKernel; }

}  // namespace whimbrel::cpu
