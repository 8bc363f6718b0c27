#include "cpu/int8/quantized_conv.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/conv/method.h"
#include "cpu/gemm/gemm.h"

namespace whimbrel::cpu {
namespace {

// None unless it is finite.
std::optional<Range> range_of_image(const float* values, int64_t count, const Compute& compute) {
  constexpr int64_t kPiece = 1 << 14;
  const Scratch<Range> pieces = compute.scratch<Range>(divide_up(count, kPiece));
  compute.parallel_for(std::ssize(pieces), [&](int64_t i, int /*worker*/) {
    pieces[i] = find_range_or_nan(values + i * kPiece, std::min(kPiece, count - i * kPiece));
  });
  Range whole;
  for (const Range piece : pieces.span()) {
    // Put first, a NaN wins.
    whole = {std::min(piece.low, whole.low), std::max(piece.high, whole.high)};
    if (!std::isfinite(whole.high - whole.low)) return std::nullopt;
  }
  return whole;
}

}  // namespace

std::optional<QuantizedConv> QuantizedConv::make(const ConvSpec& spec, const void* weights, const float* scales,
                                                 const Compute& compute) {
  const int64_t depth = spec.in_channels / spec.groups * volume(spec.kernel);
  Buffer codes(depth * spec.out_channels);
  std::vector<float> own_scales(spec.out_channels);
  pack_in_parallel(depth, spec.out_channels, 1, compute, [&](int64_t first, int64_t count) {
    std::vector<float> filter(depth);
    for (int64_t i = first; i < first + count; ++i) {
      std::memcpy(filter.data(), static_cast<const char*>(weights) + i * depth * sizeof(float), depth * sizeof(float));
      own_scales[i] =
          quantize_symmetrically(filter.data(), codes.data() + i * depth, depth) * (scales != nullptr ? scales[i] : 1);
    }
  });
  if (!std::ranges::all_of(own_scales, [](float scale) { return std::isfinite(scale); }) ||
      std::ranges::none_of(std::span(codes.data<int8_t>(), codes.size()), [](int8_t code) { return code < 0; }))
    return std::nullopt;
  return QuantizedConv({spec, {codes.data(), true, depth, volume(spec.kernel)}, best_dot(), compute},
                       std::move(own_scales));
}

void QuantizedConv::run(const ConvShape& shape, const float* in, float* out, const Epilogue& epilogue,
                        Compute& compute) const {
  const int64_t in_floats = volume(shape.input) * codes_.spec().in_channels;
  const int64_t out_floats = volume(shape.output) * codes_.spec().out_channels;
  const auto convolve = [&](int64_t image, const Compute& threads) {
    Epilogue own = epilogue;
    if (own.residual != nullptr) own.residual += image * out_floats;
    run_image({1, shape.input, shape.output, shape.pads}, in + image * in_floats, out + image * out_floats, own,
              threads);
  };
  if (shape.batch >= 4 * compute.threads())
    return compute.parallel_for(shape.batch, [&](int64_t image, int /*worker*/) { convolve(image, compute.serial()); });
  for (int64_t image = 0; image < shape.batch; ++image) convolve(image, compute);
}

void QuantizedConv::run_image(const ConvShape& shape, const float* in, float* out, const Epilogue& epilogue,
                              const Compute& compute) const {
  const std::optional<Range> range = range_of_image(in, volume(shape.input) * codes_.spec().in_channels, compute);
  if (!range) {
    std::fill_n(out, volume(shape.output) * codes_.spec().out_channels, NAN);
    return;
  }
  const CodeFormat format = format_of_range(*range);
  integer_conv(codes_, shape,
               {.x = in,
                .x_type = ElementType::Float32,
                .x_scale = {&format.scale, 1},
                .x_zero = {&format.zero, 1},
                .scale = scales_,
                .epilogue = epilogue,
                .out = out,
                .out_type = ElementType::Float32},
               compute);
}

}  // namespace whimbrel::cpu
