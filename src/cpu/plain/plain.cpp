#include "cpu/plain/plain.h"

namespace whimbrel::cpu {
namespace {

int64_t volume(const Spatial& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

Spatial position_of(int64_t index, const Spatial& sizes) {
  return {index / (sizes[1] * sizes[2]), index / sizes[2] % sizes[1], index % sizes[2]};
}

// The input element that a tap joins to an output element, or -1.
int64_t source_of(const ConvSpec& spec, const ConvShape& shape, const Spatial& output, const Spatial& tap) {
  int64_t index = 0;
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t reach = tap[axis] * spec.dilations[axis] - shape.pads[axis];
    if (spec.transposed && (output[axis] - reach) % spec.strides[axis] != 0) return -1;
    const int64_t at =
        spec.transposed ? (output[axis] - reach) / spec.strides[axis] : output[axis] * spec.strides[axis] + reach;
    if (at < 0 || at >= shape.input[axis]) return -1;
    index = index * shape.input[axis] + at;
  }
  return index;
}

}  // namespace

void plain_conv(const ConvSpec& spec, const ConvShape& shape, const double* in, const double* weights,
                const double* bias, double* out, const Compute& compute) {
  const int64_t inputs = spec.in_channels / spec.groups;
  const int64_t outputs = spec.out_channels / spec.groups;
  const int64_t taps = volume(spec.kernel);
  compute.parallel_for(shape.batch * spec.out_channels, [&](int64_t plane, int) {
    const int64_t channel = plane % spec.out_channels;
    const int64_t first_input = channel / outputs * inputs;
    const double* image = in + (plane / spec.out_channels * spec.in_channels + first_input) * volume(shape.input);
    for (int64_t pixel = 0; pixel < volume(shape.output); ++pixel) {
      double sum = bias == nullptr ? 0 : bias[channel];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t source = source_of(spec, shape, position_of(pixel, shape.output), position_of(tap, spec.kernel));
        for (int64_t c = 0; source >= 0 && c < inputs; ++c) {
          const int64_t filter =
              spec.transposed ? (first_input + c) * outputs + channel % outputs : channel * inputs + c;
          sum += image[c * volume(shape.input) + source] * weights[filter * taps + tap];
        }
      }
      out[plane * volume(shape.output) + pixel] = sum;
    }
  });
}

}  // namespace whimbrel::cpu
