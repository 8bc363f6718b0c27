#include "cpu/conv/separable.h"

#include <algorithm>
#include <cstring>

#include "base/platform/cpu_info.h"
#include "cpu/conv/method.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

// Fewer pixels do not repay a sweep over the pointwise weights.
constexpr int64_t kLeastBandPixels = 48;
// Each share computes again the lines that its first band has in common with the band before.
constexpr int64_t kLeastShareLines = 12;

void run_pointwise(const ConvStage& stage, int64_t pixels, const float* in, float* out, Compute& compute) {
  stage.conv->run({.batch = 1, .input = {1, 1, pixels}, .output = {1, 1, pixels}}, in, out, stage.epilogue, compute);
}

// A line is one position along the outermost axis that has several.
class Separable {
 public:
  Separable(std::span<const ConvStage> stages, int depthwise, const ConvShape& shape)
      : before_(depthwise > 0 ? &stages.front() : nullptr),
        middle_(stages[depthwise]),
        after_(depthwise + 1 < std::ssize(stages) ? &stages.back() : nullptr),
        spec_(middle_.conv->spec()),
        shape_(shape),
        axis_(shape.output[0] > 1 || shape.input[0] != 1   ? 0
              : shape.output[1] > 1 || shape.input[1] != 1 ? 1
                                                           : 2),
        lines_(shape.output[axis_]),
        in_pixels_(pixels_of_line(shape.input)),
        out_pixels_(pixels_of_line(shape.output)),
        in_channels_(stages.front().conv->spec().in_channels),
        out_channels_(stages.back().conv->spec().out_channels) {}

  void run(const float* in, float* out, Compute& compute) const {
    const auto cached = static_cast<int64_t>(cache_sizes().l2 / sizeof(float));
    const int64_t line_floats = widened_floats(spec_.strides[axis_]) + filtered_floats(1);
    const int64_t band =
        std::max(divide_up(kLeastBandPixels, out_pixels_), cached / 4 / std::max<int64_t>(line_floats, 1));
    const int64_t wanted = compute.threads() > 1 ? divide_up(4 * compute.threads(), shape_.batch) : 1;
    const int64_t shares = std::clamp<int64_t>(lines_ / std::max(kLeastShareLines, band), 1, wanted);
    if (shape_.batch * lines_ * line_floats <= cached || shape_.batch * shares < compute.threads())
      return run_whole(in, out, compute);
    compute.parallel_for(shape_.batch * shares, [&](int64_t index, int /*worker*/) {
      Compute serial = compute.serial();
      const int64_t image = index / shares;
      const int64_t share = index % shares;
      run_bands(in + image * volume(shape_.input) * in_channels_, out, image, lines_ * share / shares,
                lines_ * (share + 1) / shares, band, serial);
    });
  }

 private:
  int64_t pixels_of_line(Spatial sizes) const {
    std::fill_n(sizes.begin(), axis_ + 1, 1);
    return volume(sizes);
  }
  int64_t widened_floats(int64_t lines) const {
    return before_ != nullptr ? lines * in_pixels_ * spec_.in_channels : 0;
  }
  int64_t filtered_floats(int64_t lines) const {
    return after_ != nullptr ? lines * out_pixels_ * spec_.out_channels : 0;
  }

  // The last two stages, from the depthwise one's input. `offset` counts floats of the output.
  void finish(const ConvShape& part, const float* in, float* filtered, float* out, int64_t offset,
              Compute& compute) const {
    ConvStage last = after_ != nullptr ? *after_ : middle_;
    if (last.epilogue.residual != nullptr) last.epilogue.residual += offset;
    if (after_ == nullptr) return last.conv->run(part, in, out + offset, last.epilogue, compute);
    middle_.conv->run(part, in, filtered, middle_.epilogue, compute);
    run_pointwise(last, part.batch * volume(part.output), filtered, out + offset, compute);
  }

  void run_whole(const float* in, float* out, Compute& compute) const {
    const auto widened = compute.scratch<float>(widened_floats(shape_.batch * shape_.input[axis_]));
    const auto filtered = compute.scratch<float>(filtered_floats(shape_.batch * lines_));
    if (before_ != nullptr) run_pointwise(*before_, shape_.batch * volume(shape_.input), in, widened.data(), compute);
    finish(shape_, before_ != nullptr ? widened.data() : in, filtered.data(), out, 0, compute);
  }

  void run_bands(const float* image_in, float* out, int64_t image, int64_t begin, int64_t end, int64_t band,
                 Compute& compute) const {
    const int64_t stride = spec_.strides[axis_];
    const int64_t extent = (spec_.kernel[axis_] - 1) * spec_.dilations[axis_] + 1;
    const int64_t height = shape_.input[axis_];
    const int64_t room = std::min(height, (band - 1) * stride + extent);
    const auto widened = compute.scratch<float>(widened_floats(room));
    const auto filtered = compute.scratch<float>(filtered_floats(band));
    int64_t held_begin = 0;
    int64_t held_end = 0;
    for (int64_t line = begin; line < end; line += band) {
      compute.check_stop();
      const int64_t count = std::min(band, end - line);
      const int64_t top = line * stride - shape_.pads[axis_];
      const int64_t first = std::clamp<int64_t>(top, 0, height);
      const int64_t last = std::clamp<int64_t>(top + (count - 1) * stride + extent, first, height);
      const float* source = image_in + first * in_pixels_ * in_channels_;
      if (before_ != nullptr) {
        const int64_t kept = std::max<int64_t>(held_end - first, 0);
        if (kept > 0)
          std::memmove(widened.data(), widened.data() + widened_floats(first - held_begin),
                       widened_floats(kept) * sizeof(float));
        run_pointwise(*before_, (last - first - kept) * in_pixels_, source + kept * in_pixels_ * in_channels_,
                      widened.data() + widened_floats(kept), compute);
        source = widened.data();
        held_begin = first;
        held_end = last;
      }
      ConvShape part = shape_;
      part.batch = 1;
      part.input[axis_] = last - first;
      part.output[axis_] = count;
      part.pads[axis_] = first - top;
      finish(part, source, filtered.data(), out, (image * lines_ + line) * out_pixels_ * out_channels_, compute);
    }
  }

  const ConvStage* before_;
  const ConvStage& middle_;
  const ConvStage* after_;
  const ConvSpec& spec_;
  const ConvShape& shape_;
  int axis_;
  int64_t lines_;
  int64_t in_pixels_;  // Of one line.
  int64_t out_pixels_;
  int64_t in_channels_;
  int64_t out_channels_;
};

}  // namespace

void run_separable(std::span<const ConvStage> stages, int depthwise, const ConvShape& shape, const float* in,
                   float* out, Compute& compute) {
  if (shape.batch > 0 && volume(shape.output) > 0) Separable(stages, depthwise, shape).run(in, out, compute);
}

}  // namespace whimbrel::cpu
