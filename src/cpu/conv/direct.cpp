// Convolution as the matrix product's tile, summed over taps: each output pixel is a row, and a table of pointers says
// where its taps lie in the input, so the input is never copied.
#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "base/platform/cpu_info.h"
#include "base/threads/denormals.h"
#include "cpu/conv/method.h"
#include "cpu/conv/phase.h"
#include "cpu/convert/convert.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"
#include "cpu/gemm/pairs.h"

namespace whimbrel::cpu {
namespace {

// Where each tap of the kernel goes among the packed ones, so that the taps of a phase are consecutive.
std::vector<int64_t> order_taps(const ConvSpec& spec) {
  const Spatial& kernel = spec.kernel;
  const auto phase_of = [&](int64_t tap) {
    return Spatial{tap / kernel[2] / kernel[1] % phase_tap_step(spec, 0),
                   tap / kernel[2] % kernel[1] % phase_tap_step(spec, 1), tap % kernel[2] % phase_tap_step(spec, 2)};
  };
  std::vector<std::pair<Spatial, int64_t>> taps;
  for (int64_t tap = 0; tap < volume(kernel); ++tap) taps.emplace_back(phase_of(tap), tap);
  std::sort(taps.begin(), taps.end());
  std::vector<int64_t> places(taps.size());
  for (size_t place = 0; place < taps.size(); ++place) places[taps[place].second] = static_cast<int64_t>(place);
  return places;
}

// What a thread needs to describe one block of rows.
struct RowTable {
  const float** pointers;  // [runs, rows]

  float* borders;  // Copies of the joined runs that are partly padding.
  const float* zeros;
};

class Direct final : public ConvMethod {
 public:
  Direct(const ConvSpec& spec, const Filters& filters)
      : spec_(spec),
        group_in_(spec.in_channels / spec.groups),
        group_out_(spec.out_channels / spec.groups),
        depth_(volume(spec.kernel) * group_in_),
        // A run of a few channels is too short for the tile, but a line of taps is contiguous in the input.
        joins_width_(spec.groups == 1 && !spec.transposed && spec.dilations[2] == 1 && spec.kernel[2] > 1 &&
                     group_in_ <= 32),
        run_depth_(joins_width_ ? spec.kernel[2] * group_in_ : group_in_),
        narrow_(group_out_ * 4 <= vector_lanes() && run_depth_ >= vector_lanes()),
        group_floats_(narrow_ ? depth_ * group_out_ : packed_floats(depth_, group_out_)),
        tap_places_(order_taps(spec)),
        weights_(group_floats_ * spec.groups * sizeof(float)) {
    for (int64_t group = 0; group < spec.groups; ++group) {
      if (narrow_) {
        copy_columns(filters, group);
      } else {
        pack_group(filters, group);
      }
    }
    // Which taps are skipped depends on how rows are tiled, so it must make no difference: 0 times a weight must be 0.
    const std::span all(weights_.data<float>(), group_floats_ * spec.groups);
    skips_padding_ = !spec.transposed && (volume(spec.dilations) > 1 || spec.kernel[0] > 1) &&
                     std::ranges::all_of(all, [](float weight) { return std::isfinite(weight); });
    if (suits_bfloat16(spec)) turn_to_pairs();
  }

  void run(const ConvCall& whole, Compute& compute) const override {
    ConvCall call = whole;
    Scratch<float> pairs;
    if (has_pairs_) {
      pairs = compute.scratch<float>(call.shape.batch * volume(call.shape.input) * spec_.in_channels);
      convert(call.in, ElementType::Float32, pairs.data(), ElementType::BFloat16, 2 * std::ssize(pairs), compute);
      call.in = pairs.data();
    }
    if (spec_.transposed && run_bands(call, compute)) return;
    run_phases(call, compute);
  }

  int64_t bytes() const override { return static_cast<int64_t>(weights_.size()); }
  const char* name() const override { return volume(spec_.kernel) == 1 ? "pointwise" : "direct"; }
  bool rounds_to_bfloat16() const override { return has_pairs_; }

 private:
  // From here on it is a convolution of half as many input channels, each a pair.
  void turn_to_pairs() {
    Buffer pairs(weights_.size() / 2);
    for (int64_t first = 0; first < group_floats_ * spec_.groups; first += group_floats_)
      round_panels_to_pairs(weights_.data<float>() + first, depth_, group_out_, pairs.data<float>() + first / 2);
    weights_ = std::move(pairs);
    for (int64_t* size : {&spec_.in_channels, &group_in_, &depth_, &run_depth_, &group_floats_}) *size /= 2;
    has_pairs_ = true;
  }

  void pack_group(const Filters& filters, int64_t group) {
    const int64_t taps = volume(spec_.kernel);
    const int64_t first = group * group_out_ * depth_;
    Packing packing{.source = {filters.address(first), 1, depth_},
                    .depth = depth_,
                    .columns = group_out_,
                    .column_scales = filters.scales != nullptr ? filters.scales + group * group_out_ : nullptr,
                    .taps = taps,
                    .panels = weights_.data<float>() + group * group_floats_,
                    .panel_depth = depth_};
    if (!spec_.transposed) {
      return pack_in_parallel(depth_, group_out_, panel_width(), filters.compute, [&](int64_t column, int64_t count) {
        Packing part = packing;
        part.source.data = filters.address(first + column * depth_);
        part.columns = count;
        if (part.column_scales != nullptr) part.column_scales += column;
        part.panels += column * depth_;
        pack_panels(part);
      });
    }
    packing.depth = group_in_;
    packing.taps = 1;
    const int64_t grain = divide_up(kLeastTaskWork, group_in_ * group_out_ + 1);
    filters.compute.parallel_ranges(taps, grain, [&](int64_t tap, int64_t end, int /*worker*/) {
      for (Packing part = packing; tap < end; ++tap) {
        part.source = {filters.address(first + tap), group_out_ * taps, taps};
        part.first_row = tap_places_[tap] * group_in_;
        pack_panels(part);
      }
    });
  }

  void copy_columns(const Filters& filters, int64_t group) {
    const int64_t taps = volume(spec_.kernel);
    float* columns = weights_.data<float>() + group * group_floats_;
    for (int64_t out = 0; out < group_out_; ++out) {
      for (int64_t in = 0; in < group_in_; ++in) {
        const int64_t filter =
            group * group_in_ * group_out_ + (spec_.transposed ? in * group_out_ + out : out * group_in_ + in);
        for (int64_t tap = 0; tap < taps; ++tap) {
          columns[out * depth_ + tap_places_[tap] * group_in_ + in] =
              filters.scaled(filter * taps + tap, group * group_out_ + out);
        }
      }
    }
  }

  // Every phase of a transposed convolution reads all of the input, and writes all over the output. Where those outgrow
  // L2 and the weights do not, a band of the output goes through all phases before the next.
  bool run_bands(const ConvCall& call, Compute& compute) const {
    const ConvShape& shape = call.shape;
    const auto cached = static_cast<int64_t>(cache_sizes().l2 / sizeof(float));
    const int axis = shape.output[0] > 1 ? 0 : shape.output[1] > 1 ? 1 : 2;
    const int64_t lines = shape.output[axis];
    const int64_t in_floats = volume(shape.input) * spec_.in_channels;
    const int64_t out_floats = volume(shape.output) * spec_.out_channels;
    if (in_floats + out_floats <= 2 * cached || group_floats_ * spec_.groups > cached / 2) return false;
    const int64_t band = round_up(divide_up(lines, divide_up(in_floats + out_floats, cached / 4)), spec_.strides[axis]);
    const int64_t bands = divide_up(lines, band);
    if (shape.batch * bands < 4 * compute.threads()) return false;
    compute.parallel_for(shape.batch * bands, [&](int64_t index, int /*worker*/) {
      const int64_t image = index / bands;
      const int64_t first = index % bands * band;
      const int64_t offset = image * out_floats + first * (out_floats / lines);
      ConvCall part{shape, call.in + image * in_floats, call.out + offset, call.epilogue};
      if (part.epilogue.residual != nullptr) part.epilogue.residual += offset;
      part.shape.batch = 1;
      part.shape.output[axis] = std::min(band, lines - first);
      part.shape.pads[axis] += first;
      Compute serial = compute.serial();
      run_phases(part, serial);
    });
    return true;
  }

  void run_phases(const ConvCall& call, Compute& compute) const {
    for_each_phase(spec_, call.shape, [&](const Phase& phase) { run_phase(call, phase, compute); });
  }

  void run_phase(const ConvCall& call, const Phase& phase, Compute& compute) const {
    const ConvShape& shape = call.shape;
    const int64_t rows = phase.lines() * phase.along_width().outputs;
    const int64_t runs = phase.tap_lines() * (joins_width_ ? 1 : phase.along_width().taps);
    const bool is_matrix = volume(spec_.kernel) == 1 && volume(spec_.strides) == 1 && shape.pads == Spatial{} &&
                           shape.input == shape.output;
    const int64_t first_tap = (phase.axis(0).first_tap * spec_.kernel[1] + phase.axis(1).first_tap) * spec_.kernel[2] +
                              phase.axis(2).first_tap;
    const int64_t group_panels = divide_up(group_out_, panel_width());
    const Blocking blocking(has_pairs_ ? bfloat16_product_kernel().tile : float_tile(), rows,
                            group_panels * spec_.groups, runs * run_depth_,
                            spec_.in_channels * std::min(runs, volume(spec_.strides) + 1), compute.threads());

    // Multiples of 8 rows keep the threads' tables in separate cache lines.
    const int64_t table_rows = is_matrix ? 0 : round_up(blocking.most_rows(), 8);
    const int64_t border_floats = joins_width_ ? table_rows * runs * run_depth_ : 0;
    const auto pointers = compute.scratch<const float*>(table_rows * runs * compute.threads());
    const auto borders = compute.scratch<float>(border_floats * compute.threads());
    const auto zeros = compute.scratch<float>(is_matrix ? 0 : std::max(run_depth_, spec_.in_channels));
    std::fill_n(zeros.data(), zeros.size(), 0.0F);
    const int64_t scratch_bytes = has_pairs_ ? pair_scratch_bytes(blocking.most_rows(), runs * run_depth_) : 0;
    const auto scratch = compute.scratch<std::byte>(scratch_bytes * compute.threads());

    const Block shared{.a = {.data = call.in,
                             .stride = spec_.in_channels,
                             .taps = runs,
                             .depth = run_depth_,
                             .zeros = skips_padding_ ? zeros.data() : nullptr},
                       .panels = weights_.data<float>(),
                       .panel_depth = depth_,
                       .first_row = runs > 0 ? tap_places_[first_tap] * group_in_ : 0,
                       .out = call.out,
                       .out_stride = spec_.out_channels,
                       .epilogue = call.epilogue};
    compute.parallel_for(blocking.tasks(), [&](int64_t index, int worker) {
      const FlushDenormals flush;
      const Blocking::Task task = blocking.task(index);
      Block whole = shared;
      whole.scratch = scratch.data() + worker * scratch_bytes;
      if (is_matrix) return multiply_groups(sub_block(whole, task.row, task.rows, 0, 0), task, group_panels);

      const RowTable table{pointers.data() + worker * table_rows * runs, borders.data() + worker * border_floats,
                           zeros.data()};
      fill_table(call, phase, task.row, task.rows, table);
      // The outputs of a transposed convolution's phase are evenly spaced only within a line.
      const AxisWalk& walk = phase.along_width();
      for (int64_t row = task.row, end = task.row + task.rows; row < end;) {
        const int64_t x = row % walk.outputs;
        const int64_t count = spec_.transposed ? std::min(walk.outputs - x, end - row) : task.rows;
        Block block = whole;
        block.a.stride = 0;
        block = sub_block(block, phase.line(row / walk.outputs).first_pixel + x * walk.output_step, count, 0, 0);
        block.a.pointers = table.pointers + (row - task.row);
        block.a.tap_stride = task.rows;
        block.out_stride *= walk.output_step;
        block.epilogue.residual_stride = block.out_stride;
        multiply_groups(block, task, group_panels);
        row += count;
      }
    });
  }

  // The panels of all groups are numbered as one run.
  void multiply_groups(const Block& block, const Blocking::Task& task, int64_t group_panels) const {
    const int64_t width = panel_width();
    for (int64_t panel = task.panel, end = panel + task.panels; panel < end;) {
      const int64_t group = panel / group_panels;
      const int64_t column = panel % group_panels * width;
      const int64_t columns = std::min(group_out_ - column, (end - panel) * width);
      Block part = sub_block(block, 0, block.rows, group * group_out_ + column, columns);
      part.panels = block.panels + group * group_floats_ + column * depth_;
      part.a.offset = group * group_in_;
      part.a.data += part.a.offset;
      (has_pairs_ ? multiply_pair_block : narrow_ ? multiply_narrow : multiply_block)(part);
      panel += divide_up(columns, width);
    }
  }

  void fill_table(const ConvCall& call, const Phase& phase, int64_t first_row, int64_t rows, RowTable table) const {
    const AxisWalk& walk = phase.along_width();
    for (int64_t row = 0; row < rows;) {
      const OutputLine line = phase.line((first_row + row) / walk.outputs);
      const int64_t x = (first_row + row) % walk.outputs;
      const int64_t count = std::min(walk.outputs - x, rows - row);
      const float** pointers = table.pointers + row;
      for (int64_t jz = 0; jz < phase.axis(0).taps; ++jz) {
        for (int64_t jy = 0; jy < phase.axis(1).taps; ++jy) {
          const int64_t pixel = phase.input_line(line, jz, jy);
          for (int64_t jx = 0; jx < (joins_width_ ? 1 : walk.taps); ++jx, pointers += rows) {
            if (pixel < 0) {
              std::fill_n(pointers, count, table.zeros);
            } else {
              point_along(call.in + pixel * spec_.in_channels, call.shape.input[2], walk.input(x, jx), walk.input_step,
                          {pointers, static_cast<size_t>(count)}, table);
            }
          }
        }
      }
      row += count;
    }
  }

  // Points at the pixels x, x + step, ... of an input line.
  void point_along(const float* line, int64_t width, int64_t x, int64_t step, std::span<const float*> pointers,
                   RowTable& table) const {
    const int64_t channels = spec_.in_channels;
    const int64_t span = joins_width_ ? spec_.kernel[2] : 1;
    const auto at_border = [&](int64_t first) -> const float* {
      const int64_t begin = std::max<int64_t>(first, 0);
      const int64_t end = std::min(first + span, width);
      if (begin >= end) return table.zeros;
      std::fill_n(table.borders, run_depth_, 0.0F);
      std::copy(line + begin * channels, line + end * channels, table.borders + (begin - first) * channels);
      return std::exchange(table.borders, table.borders + run_depth_);
    };
    int64_t begin = 0;
    auto end = static_cast<int64_t>(pointers.size());
    for (; begin < end && x + begin * step < 0; ++begin) pointers[begin] = at_border(x + begin * step);
    for (; begin < end && x + (end - 1) * step + span > width; --end)
      pointers[end - 1] = at_border(x + (end - 1) * step);
    for (int64_t i = begin; i < end; ++i) pointers[i] = line + (x + i * step) * channels;
  }

  ConvSpec spec_;
  int64_t group_in_;
  int64_t group_out_;
  int64_t depth_;
  bool joins_width_;
  int64_t run_depth_;
  bool narrow_;
  int64_t group_floats_;
  std::vector<int64_t> tap_places_;
  Buffer weights_;
  // Many taps of a dilated or 3-D convolution may lie in the padding.
  bool skips_padding_ = false;
  bool has_pairs_ = false;
};

}  // namespace

std::unique_ptr<ConvMethod> make_direct(const ConvSpec& spec, const Filters& filters) {
  return std::make_unique<Direct>(spec, filters);
}

}  // namespace whimbrel::cpu
