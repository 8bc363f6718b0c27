#pragma once

#include "cpu/conv/conv.h"
#include "ops/linear/fused_epilogue.h"

namespace whimbrel {

// Packs the constant input `weights`, times the optional input `scale`, once for all the nodes that share them.
inline std::shared_ptr<const cpu::PackedConv> pack_conv(Preparation& load, int weights, const cpu::ConvSpec& spec,
                                                        int scale) {
  Ints numbers{spec.groups, spec.transposed, spec.allow_winograd};
  for (const cpu::Spatial& list : {spec.strides, spec.dilations})
    numbers.insert(numbers.end(), list.begin(), list.end());
  const std::span scales = optional_floats(load, scale);
  Constant& filters = *load.constant(weights);
  load.release(weights);
  return filters.derived<cpu::PackedConv>(packing_key("conv", numbers, scales), [&] {
    return cpu::PackedConv(spec, filters.unaligned_data(), scales.data(), load.compute());
  });
}

}  // namespace whimbrel
