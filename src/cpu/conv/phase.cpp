#include "cpu/conv/phase.h"

#include <algorithm>
#include <numeric>

#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

AxisWalk walk_of(const ConvSpec& spec, const ConvShape& shape, int axis, int64_t first_output) {
  const int64_t stride = spec.strides[axis];
  const int64_t dilation = spec.dilations[axis];
  if (!spec.transposed) {
    return {.taps = spec.kernel[axis],
            .outputs = shape.output[axis],
            .first_input = -shape.pads[axis],
            .input_step = stride,
            .dilation = dilation};
  }
  // Input i and tap t meet at output i * stride + t * dilation - pad.
  AxisWalk walk{.tap_step = phase_tap_step(spec, axis),
                .outputs = divide_up(shape.output[axis] - first_output, stride),
                .first_output = first_output,
                .output_step = stride,
                .dilation = -dilation / std::gcd(stride, dilation)};
  for (int64_t tap = 0; tap < std::min(spec.kernel[axis], walk.tap_step); ++tap) {
    const int64_t distance = first_output + shape.pads[axis] - tap * dilation;
    if (distance % stride != 0) continue;
    walk.taps = divide_up(spec.kernel[axis] - tap, walk.tap_step);
    walk.first_tap = tap;
    walk.first_input = distance / stride;
  }
  return walk;
}

}  // namespace

int64_t phase_tap_step(const ConvSpec& spec, int axis) {
  return spec.transposed ? spec.strides[axis] / std::gcd(spec.strides[axis], spec.dilations[axis]) : 1;
}

void for_each_phase(const ConvSpec& spec, const ConvShape& shape, FunctionRef<void(const Phase&)> visit) {
  const auto phases = [&](int axis) { return spec.transposed ? std::min(spec.strides[axis], shape.output[axis]) : 1; };
  for (int64_t z = 0; z < phases(0); ++z) {
    for (int64_t y = 0; y < phases(1); ++y) {
      for (int64_t x = 0; x < phases(2); ++x) {
        visit(Phase({walk_of(spec, shape, 0, z), walk_of(spec, shape, 1, y), walk_of(spec, shape, 2, x)}, shape));
      }
    }
  }
}

}  // namespace whimbrel::cpu
