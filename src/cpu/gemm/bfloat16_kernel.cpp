// The product kernel for AVX512-BF16. Both factors are rounded to bfloat16, to the nearest with ties to even, and sums
// are float32. Two neighbours along the depth take the place of one float, so it shares the float kernel's loops.
#include <algorithm>
#include <vector>

#include "cpu/convert/convert.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

// It scales before it rounds.
void pack_pairs(const Weights& weights, void* panels) {
  const int64_t depth = weights.depth;
  // A panel at a time, so that the floats never exist in whole.
  std::vector<float> floats(depth * panel_width());
  std::vector<uint16_t> rounded(round_up(depth, 2) * panel_width());
  auto* to = static_cast<uint16_t*>(panels);
  for (int64_t first = 0; first < weights.columns; first += panel_width()) {
    const Weights panel = weights.column_range(first, std::min(panel_width(), weights.columns - first));
    const int64_t width = round_up(panel.columns, vector_lanes());
    float_product_kernel().pack(panel, floats.data());
    convert_serially(floats.data(), ElementType::Float32, rounded.data(), ElementType::BFloat16, depth * width);
    std::fill_n(rounded.data() + depth * width, depth % 2 * width, 0);
    for (int64_t row = 0; row < depth; row += 2) {
      for (int64_t column = 0; column < width; ++column) {
        *to++ = rounded[row * width + column];
        *to++ = rounded[(row + 1) * width + column];
      }
    }
  }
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
                       .epilogue = block.epilogue});
}

constexpr ProductKernel kPairsKernel{.weight_type = ElementType::BFloat16,
                                     .activation_type = ElementType::BFloat16,
                                     .tile = float_tile_of(Variant::Avx512),
                                     .depth_multiple = 2,
                                     .pack = pack_pairs,
                                     .multiply = multiply_pairs};

}  // namespace

const ProductKernel& bfloat16_pairs_kernel() { return kPairsKernel; }

}  // namespace whimbrel::cpu
