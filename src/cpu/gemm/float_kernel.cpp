// The product kernel for float32, on the loops that convolutions and attention use too.
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

void pack_floats(const Weights& weights, void* panels) {
  pack_panels({.source = weights.source,
               .depth = weights.depth,
               .columns = weights.columns,
               .scale = weights.scale,
               .column_scales = weights.column_scales,
               .panels = static_cast<float*>(panels),
               .panel_depth = weights.depth});
}

void multiply_floats(const MatrixBlock& block) {
  const auto* panels = static_cast<const float*>(block.panels);
  const Block whole{.a = {.data = static_cast<const float*>(block.a), .stride = block.a_stride, .depth = block.depth},
                    .rows = block.rows,
                    .columns = block.columns,
                    .panels = panels + block.first_column * block.depth,
                    .panel_depth = block.depth,
                    .out = block.out,
                    .out_stride = block.out_stride,
                    .epilogue = block.epilogue};
  if (!block.is_in_strips) return multiply_block(whole);
  for (int64_t done = 0; done < block.columns; done += kStripColumns) {
    const int64_t column = block.first_column + done;
    const int64_t in_panel = column % panel_width();
    Block strip = sub_block(whole, 0, block.rows, done, kStripColumns);
    strip.panels = panels + (column - in_panel) * block.depth + in_panel;
    strip.is_strip = true;
    multiply_block(strip);
  }
}

constexpr ProductKernel float_kernel_of(Variant variant) {
  return {.weight_type = ElementType::Float32,
          .activation_type = ElementType::Float32,
          .tile = float_tile_of(variant),
          .strip_columns = lanes_of(variant) == kStripColumns ? kStripColumns : 0,
          .pack = pack_floats,
          .multiply = multiply_floats};
}

constexpr ProductKernel kFloatKernels[] = {float_kernel_of(Variant::Portable), float_kernel_of(Variant::Avx2),
                                           float_kernel_of(Variant::Avx512), float_kernel_of(Variant::Wide)};

}  // namespace

const ProductKernel& float_product_kernel() { return kFloatKernels[static_cast<int>(active_variant())]; }

}  // namespace whimbrel::cpu
