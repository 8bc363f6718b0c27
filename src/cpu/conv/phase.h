// A transposed convolution is one dense convolution for each remainder of the output position by the stride: a phase.
// An ordinary convolution is its own single phase, so the kernels serve both.
#pragma once

#include <array>
#include <cstdint>

#include "base/function_ref.h"
#include "cpu/conv/conv.h"

namespace whimbrel::cpu {

// A phase along one axis. Its n-th output takes its j-th tap from input(n, j), which may lie in the padding.
struct AxisWalk {
  int64_t taps = 0;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  int64_t outputs = 0;
  int64_t first_output = 0;
  int64_t output_step = 1;
  int64_t first_input = 0;
  int64_t input_step = 1;
  int64_t dilation = 1;

  int64_t tap(int64_t j) const { return first_tap + j * tap_step; }
  int64_t output(int64_t n) const { return first_output + n * output_step; }
  int64_t input(int64_t n, int64_t j) const { return first_input + n * input_step + j * dilation; }
};

// The outputs of a phase that share batch, depth and height.
struct OutputLine {
  int64_t batch;
  int64_t z;
  int64_t y;
  int64_t first_pixel;  // In the output tensor.
};

class Phase {
 public:
  Phase(const std::array<AxisWalk, 3>& axes, const ConvShape& shape) : axes_(axes), shape_(&shape) {}

  const AxisWalk& axis(int index) const { return axes_[index]; }
  const AxisWalk& along_width() const { return axes_[2]; }
  int64_t tap_lines() const { return axes_[0].taps * axes_[1].taps; }
  int64_t lines() const { return shape_->batch * axes_[0].outputs * axes_[1].outputs; }

  OutputLine line(int64_t index) const {
    const int64_t y = index % axes_[1].outputs;
    const int64_t z = index / axes_[1].outputs % axes_[0].outputs;
    const int64_t batch = index / axes_[1].outputs / axes_[0].outputs;
    const Spatial& out = shape_->output;
    return {batch, z, y,
            ((batch * out[0] + axes_[0].output(z)) * out[1] + axes_[1].output(y)) * out[2] + axes_[2].first_output};
  }

  // The first pixel of the input line that the taps (jz, jy, any) read, or -1 where that line is padding.
  int64_t input_line(const OutputLine& line, int64_t jz, int64_t jy) const {
    const Spatial& in = shape_->input;
    const int64_t z = axes_[0].input(line.z, jz);
    const int64_t y = axes_[1].input(line.y, jy);
    return z < 0 || z >= in[0] || y < 0 || y >= in[1] ? -1 : ((line.batch * in[0] + z) * in[1] + y) * in[2];
  }

 private:
  std::array<AxisWalk, 3> axes_;
  const ConvShape* shape_;
};

// Along an axis, taps this far apart belong to one phase.
int64_t phase_tap_step(const ConvSpec& spec, int axis);

// Visits the phases that have outputs. One may have no taps.
void for_each_phase(const ConvSpec& spec, const ConvShape& shape, FunctionRef<void(const Phase&)> visit);

}  // namespace whimbrel::cpu
