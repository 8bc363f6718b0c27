#include "ops/linear/packed_conv.h"

#include "model/graph/constant.h"
#include "ops/linear/fused_epilogue.h"

namespace whimbrel {
namespace {

std::string key_of(std::string_view kind, const cpu::ConvSpec& spec, std::span<const float> scales) {
  Ints numbers{spec.groups, spec.transposed, spec.allow_winograd, spec.allow_bfloat16};
  for (const cpu::Spatial& list : {spec.strides, spec.dilations})
    numbers.insert(numbers.end(), list.begin(), list.end());
  return packing_key(kind, numbers, scales);
}

// With fewer channels, finding the range and quantizing take as long as the integers save. Such are also the layers
// that read the image and that write the result, where rounding costs most. A 1-D input is often padded or is sound,
// whose quiet parts one range would not serve.
bool gains_from_8_bits(const cpu::ConvSpec& spec, const Shape& filters) {
  const int64_t depth = element_count(filters) / filters[0];
  // Without a dot product of bytes, Winograd's method saves more, until its larger weights outgrow the caches.
  const bool suits_winograd = spec.allow_winograd && spec.groups == 1 && spec.kernel == cpu::Spatial{1, 3, 3} &&
                              spec.strides == cpu::Spatial{1, 1, 1} && spec.in_channels <= 256;
  if (suits_winograd && !cpu::has_dot_products()) return false;
  return !spec.transposed && filters.size() > 3 && filters[1] >= 16 && depth >= 128 &&
         spec.out_channels / spec.groups >= 16;
}

}  // namespace

std::shared_ptr<const cpu::PackedConv> pack_conv(Preparation& load, int weights, const cpu::ConvSpec& spec, int scale) {
  const std::span scales = optional_floats(load, scale);
  Constant& filters = *load.constant(weights);
  auto packed = filters.derived<cpu::PackedConv>(key_of("conv", spec, scales), [&] {
    return cpu::PackedConv(spec, filters.unaligned_data(), scales.data(), load.compute());
  });
  load.report_precision(packed->rounds_to_bfloat16() ? Precision::BFloat16 : Precision::Float32,
                        packed->rounds_to_bfloat16() ? ElementType::BFloat16 : ElementType::Float32);
  load.release(weights);
  return packed;
}

std::shared_ptr<const cpu::QuantizedConv> quantize_conv(Preparation& load, int weights, const cpu::ConvSpec& spec,
                                                        int scale) {
  Constant& filters = *load.constant(weights);
  if (load.precision() != Precision::Int8 || !gains_from_8_bits(spec, filters.shape())) return nullptr;
  const std::span scales = optional_floats(load, scale);
  const auto made = filters.derived<std::optional<cpu::QuantizedConv>>(key_of("quantized conv", spec, scales), [&] {
    return cpu::QuantizedConv::make(spec, filters.unaligned_data(), scales.data(), load.compute());
  });
  if (!*made) return nullptr;
  load.report_precision(Precision::Int8, ElementType::Int8);
  load.release(weights);
  return {made, &**made};
}

}  // namespace whimbrel
