// The product kernels that compute in float32, on the loops that convolutions and attention use too. Weights that are
// exact in 16 bits may be stored so, which changes no result.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/convert/convert.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

bool pack_floats(const Weights& weights, void* panels) {
  pack_panels({.source = weights.source,
               .depth = weights.depth,
               .columns = weights.columns,
               .scale = weights.scale,
               .column_scales = weights.column_scales,
               .panels = static_cast<float*>(panels),
               .panel_depth = weights.depth});
  return true;
}

template <ElementType kType>
bool pack_halves(const Weights& weights, void* panels) {
  // Some panels at a time, so that the floats never exist in whole.
  constexpr int64_t kColumns = 64;
  std::vector<float> floats(packed_floats(weights.depth, std::min(kColumns, weights.columns)));
  for (int64_t first = 0; first < weights.columns; first += kColumns) {
    const Weights part = weights.column_range(first, std::min(kColumns, weights.columns - first));
    pack_floats(part, floats.data());
    if (!narrow_exactly(floats.data(), static_cast<uint16_t*>(panels) + first * weights.depth, kType,
                        packed_floats(part.depth, part.columns)))
      return false;
  }
  return true;
}

template <ElementType kType>
void multiply_floats(const MatrixBlock& block) {
  const auto weights_at = [&](int64_t index) {
    return reinterpret_cast<const float*>(static_cast<const char*>(block.panels) + index * bit_width(kType) / 8);
  };
  const Block whole{.a = {.data = static_cast<const float*>(block.a), .stride = block.a_stride, .depth = block.depth},
                    .rows = block.rows,
                    .columns = block.columns,
                    .panels = weights_at(block.first_column * block.depth),
                    .panel_depth = block.depth,
                    .out = block.out,
                    .out_stride = block.out_stride,
                    .epilogue = block.epilogue,
                    .scratch = block.scratch};
  const auto multiply = [](const Block& part) {
    kType == ElementType::Float32 ? multiply_block(part) : multiply_half_block(part, kType);
  };
  if (!block.is_in_strips) return multiply(whole);
  for (int64_t done = 0; done < block.columns; done += kStripColumns) {
    const int64_t column = block.first_column + done;
    const int64_t in_panel = column % panel_width();
    Block strip = whole;
    strip.columns = kStripColumns;
    strip.panels = weights_at((column - in_panel) * block.depth + in_panel);
    strip.out += done;
    strip.epilogue = block.epilogue.at(0, done);
    strip.is_strip = true;
    multiply(strip);
  }
}

int64_t widened_panel_bytes(int64_t /*rows*/, int64_t depth) {
  return std::clamp<int64_t>(depth, 1, depth_limit()) * panel_width() * int64_t{sizeof(float)};
}

template <ElementType kType>
constexpr ProductKernel float_kernel_of(Variant variant) {
  constexpr bool kWidens = kType != ElementType::Float32;
  return {.weight_type = kType,
          .activation_type = ElementType::Float32,
          .tile = float_tile_of(variant),
          .strip_columns = lanes_of(variant) == kStripColumns ? kStripColumns : 0,
          .pack = kWidens ? pack_halves<kType> : pack_floats,
          .multiply = multiply_floats<kType>,
          .scratch_bytes = kWidens ? widened_panel_bytes : nullptr};
}

template <ElementType kType>
const ProductKernel& active_float_kernel() {
  using enum Variant;
  static constexpr std::array kKernels{float_kernel_of<kType>(Portable), float_kernel_of<kType>(Avx2),
                                       float_kernel_of<kType>(Avx512), float_kernel_of<kType>(Wide)};
  return kKernels[static_cast<int>(active_variant())];
}

}  // namespace

const ProductKernel& float_product_kernel() { return active_float_kernel<ElementType::Float32>(); }
const ProductKernel& widened_float16_kernel() { return active_float_kernel<ElementType::Float16>(); }
const ProductKernel& widened_bfloat16_kernel() { return active_float_kernel<ElementType::BFloat16>(); }

}  // namespace whimbrel::cpu
