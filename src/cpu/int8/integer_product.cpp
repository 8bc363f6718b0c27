#include "cpu/int8/integer_product.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/threads/denormals.h"
#include "cpu/gemm/amx_sizes.h"
#include "cpu/gemm/blocking.h"
#include "cpu/gemm/gemm.h"
#include "cpu/int8/integer_block.h"
#include "cpu/int8/integer_winograd.h"

namespace whimbrel::cpu {
namespace {

// The fewest activations for which a parallel task pays.
constexpr int64_t kStagingGrain = 16384;

// The input as the tiles read it: quantized, in the width of their dot product, and with its padding written out, so
// that every window is the same runs at another address.
class StagedInput {
 public:
  StagedInput(const IntegerWeights& weights, const ConvShape& shape, const IntegerProduct& product,
              const Compute& compute)
      : spec_(weights.spec()),
        shape_(shape),
        product_(product),
        dot_(weights.dot()),
        pixel_bytes_(spec_.in_channels * activation_bytes(dot_)),
        data_(static_cast<const uint8_t*>(product.x)) {
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      const int64_t reach =
          (shape.output[axis] - 1) * spec_.strides[axis] + (spec_.kernel[axis] - 1) * spec_.dilations[axis];
      sizes_[axis] = std::max(shape.pads[axis] + shape.input[axis], reach + 1);
    }
    const bool whole_steps = weights.run_length() % static_cast<int64_t>(dot_) == 0;
    if (dot_ == Dot::Bytes && product.x_type == ElementType::UInt8 && sizes_ == shape.input && whole_steps) return;

    const int64_t pixels = element_count({shape.batch, sizes_[0], sizes_[1], sizes_[2]});
    memory_ = compute.scratch<uint8_t>(element_count({pixels, pixel_bytes_}) +
                                       integer_tile().columns * activation_bytes(dot_));
    data_ = memory_.data();
    compute.parallel_ranges(pixels, divide_up(kStagingGrain, std::max<int64_t>(spec_.in_channels, 1)),
                            [&](int64_t begin, int64_t end, int) { stage(begin, end); });
  }

  StagedLines lines() const { return {reinterpret_cast<const int16_t*>(data_), sizes_[2]}; }

  // Of the pixel at that distance from a window's first.
  int64_t offset(int64_t z, int64_t y, int64_t x) const { return ((z * sizes_[1] + y) * sizes_[2] + x) * pixel_bytes_; }

  void find_windows(int64_t row, int64_t rows, int64_t channel, const uint8_t** windows) const {
    const Spatial& output = shape_.output;
    const int64_t step = spec_.strides[2] * pixel_bytes_;
    for (const int64_t end = row + rows; row < end;) {
      const int64_t line = row / output[2];
      const int64_t plane = line / output[1];
      const uint8_t* window = data_ + channel * activation_bytes(dot_) +
                              offset(plane / output[0] * sizes_[0] + plane % output[0] * spec_.strides[0],
                                     line % output[1] * spec_.strides[1], row % output[2] * spec_.strides[2]);
      const int64_t count = std::min(end, (line + 1) * output[2]) - row;
      for (int64_t i = 0; i < count; ++i) *windows++ = window + i * step;
      row += count;
    }
  }

 private:
  void stage(int64_t pixel, int64_t end) const {
    const Spatial& input = shape_.input;
    while (pixel < end) {
      const int64_t line = pixel / sizes_[2];
      const int64_t plane = line / sizes_[1];
      const int64_t z = plane % sizes_[0] - shape_.pads[0];
      const int64_t y = line % sizes_[1] - shape_.pads[1];
      const int64_t line_end = std::min(end, (line + 1) * sizes_[2]);
      const int64_t origin = line * sizes_[2] + shape_.pads[2];
      const bool inside = z >= 0 && z < input[0] && y >= 0 && y < input[1];
      const int64_t first = inside ? std::clamp(origin, pixel, line_end) : line_end;
      const int64_t last = std::clamp(origin + input[2], first, line_end);
      pad(pixel, first);
      if (first < last)
        copy(((plane / sizes_[0] * input[0] + z) * input[1] + y) * input[2] + first - origin, first, last);
      pad(last, line_end);
      pixel = line_end;
    }
  }

  void pad(int64_t begin, int64_t end) const {
    const int zero = dot_ == Dot::Bytes ? input_format(product_, 0).unsigned_zero() : 0;
    if (begin < end) std::memset(memory_.data() + begin * pixel_bytes_, zero, (end - begin) * pixel_bytes_);
  }

  void copy(int64_t source, int64_t begin, int64_t end) const {
    const bool floats = product_.x_type == ElementType::Float32;
    const int64_t source_bytes = spec_.in_channels * (floats ? 4 : 1);
    const int64_t step = product_.x_scale.size() > 1 || product_.x_zero.size() > 1 ? 1 : end - begin;
    for (; begin < end; begin += step, source += step) {
      stage_activations(static_cast<const uint8_t*>(product_.x) + source * source_bytes, floats,
                        input_format(product_, source), dot_, memory_.data() + begin * pixel_bytes_,
                        step * spec_.in_channels);
    }
  }

  const ConvSpec& spec_;
  const ConvShape& shape_;
  const IntegerProduct& product_;
  const Dot dot_;
  const int64_t pixel_bytes_;
  const uint8_t* data_;
  Spatial sizes_ = {};
  Scratch<uint8_t> memory_;
};

detail::InlineVector<DepthRun> list_runs(const IntegerWeights& weights, const StagedInput& input) {
  const ConvSpec& spec = weights.spec();
  detail::InlineVector<DepthRun> runs;
  for (int64_t run = 0; run < weights.runs(); ++run) {
    const int64_t tap = run * weights.taps_in_run();
    const int64_t line = tap / spec.kernel[2];
    const int64_t offset =
        input.offset(line / spec.kernel[1] * spec.dilations[0], line % spec.kernel[1] * spec.dilations[1],
                     tap % spec.kernel[2] * spec.dilations[2]);
    for (int64_t done = 0; done < weights.run_length(); done += kSafeDepth)
      runs.push_back(
          {offset + done * activation_bytes(weights.dot()), std::min(kSafeDepth, weights.run_length() - done)});
  }
  return runs;
}

bool has_weight_zeros(const IntegerWeights& weights, std::span<const int32_t> zeros) {
  int32_t differences = zeros.empty() ? weights.shift() : 0;
  for (const int32_t zero : zeros) differences |= zero ^ weights.shift();
  return differences != 0;
}

}  // namespace

void integer_conv(const IntegerWeights& weights, const ConvShape& shape, const IntegerProduct& product,
                  const Compute& compute) {
  const int64_t rows = shape.batch * shape.output[0] * shape.output[1] * shape.output[2];
  const int64_t columns = weights.group_columns();
  if (rows == 0 || columns == 0) return;
  const StagedInput input(weights, shape, product, compute);
  if (winograd_pays(weights, shape, product)) return integer_winograd(weights, shape, input.lines(), product, compute);
  const detail::InlineVector<DepthRun> runs = list_runs(weights, input);
  const bool zeros = has_weight_zeros(weights, product.w_zero);
  const int64_t channels = weights.spec().in_channels / weights.groups();

  const int64_t most_rows =
      std::min(kMostBlockRows, kMostBlockStretches / std::max<int64_t>(weights.stretch_count(), 1) * kIntegerTileRows);

  const bool uses_amx = weights.suits_amx() && rows > kIntegerTileRows;

  // Blocking counts in floats.
  const Blocking blocking(uses_amx ? kAmxTile : integer_tile(), rows, divide_up(columns, integer_tile().columns),
                          std::max<int64_t>(weights.depth() / 4, 8), channels * activation_bytes(weights.dot()) / 4,
                          compute.threads());
  const int64_t amx_bytes = amx_scratch_bytes(std::min(most_rows, blocking.most_rows()), weights.padded_depth() / 4);
  const auto amx_scratch = uses_amx ? compute.scratch<std::byte>(amx_bytes * compute.threads()) : Scratch<std::byte>();
  compute.parallel_for(weights.groups() * blocking.tasks(), [&](int64_t index, int worker) {
    const FlushDenormals flush;
    const int64_t group = index % weights.groups();
    const Blocking::Task task = blocking.task(index / weights.groups());
    const int64_t column = task.panel * integer_tile().columns;
    const uint8_t* windows[kMostBlockRows];
    for (int64_t done = 0; done < task.rows; done += most_rows) {
      const int64_t count = std::min(most_rows, task.rows - done);
      input.find_windows(task.row + done, count, group * channels, windows);
      multiply_integer_block({weights,
                              product,
                              {runs.data(), runs.size()},
                              windows,
                              task.row + done,
                              count,
                              group,
                              column,
                              std::min(task.panels * integer_tile().columns, columns - column),
                              zeros,
                              uses_amx ? amx_scratch.data() + worker * amx_bytes : nullptr});
    }
  });
}

}  // namespace whimbrel::cpu
