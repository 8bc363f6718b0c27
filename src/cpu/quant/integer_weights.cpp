#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "cpu/gemm/block.h"
#include "cpu/quant/integer_block.h"
#include "cpu/quant/integer_winograd.h"

namespace whimbrel::cpu {
namespace {

// Keeps a column's sum within 32 bits.
constexpr int64_t kDeepest = (int64_t{1} << 24) - 1;

// With weights that saturate at codes below this, most stretches would be slower than Dot::Words.
constexpr int kLowestSafeCode = 170;

IntegerWeights::Stretch measure_stretch(const int8_t* panel, int64_t steps, int64_t width) {
  constexpr int kWords = 16;  // Of an AVX2 vector.
  int32_t largest[2] = {};
  int32_t largest_pair = 1;
  for (int64_t column = 0; column < width; column += kWords / 2) {
    int32_t squares[kWords] = {};
    int32_t positive[kWords] = {};
    for (int64_t step = 0; step < steps; ++step) {
      const int8_t* weights = panel + 4 * (step * width + column);
      for (int i = 0; i < kWords; ++i) {
        const int32_t a = weights[2 * i];
        const int32_t b = weights[2 * i + 1];
        squares[i] += a * a + b * b;
        positive[i] += std::max(a, 0) * a + std::max(b, 0) * b;
        largest_pair = std::max(largest_pair, std::abs(a + b));
      }
    }
    for (int i = 0; i < kWords; ++i) {
      largest[0] = std::max(largest[0], squares[i]);
      largest[1] = std::max({largest[1], positive[i], squares[i] - positive[i]});
    }
  }
  const auto norm = [](int32_t square) { return static_cast<uint16_t>(std::ceil(std::sqrt(square))); };
  return {{norm(largest[0]), norm(largest[1])}, static_cast<uint16_t>(std::min(255, INT16_MAX / largest_pair))};
}

bool is_plain_avx2() { return active_variant() == Variant::Avx2 && !has_dot_products(); }

}  // namespace

Dot best_dot() { return has_dot_products() || is_plain_avx2() ? Dot::Bytes : Dot::Words; }

IntegerWeights::IntegerWeights(const ConvSpec& spec, const IntegerSource& source, Dot dot)
    : spec_(spec),
      depthwise_(spec.groups > 1 && spec.groups == spec.in_channels && spec.groups == spec.out_channels),
      dot_(depthwise_ || (is_plain_avx2() && suits_winograd(spec)) ? Dot::Words : dot),
      taps_in_run_(spec.groups == 1 && spec.dilations[2] == 1 ? spec.kernel[2] : 1),
      runs_(spec.kernel[0] * spec.kernel[1] * spec.kernel[2] / taps_in_run_),
      run_length_(spec.in_channels / spec.groups * taps_in_run_),
      shift_(source.is_signed ? 0 : 128) {
  if (depth() > kDeepest) {
    fail(ErrorCode::LimitExceeded, "an integer product of depth {} could overflow int32; the most is {}", depth(),
         kDeepest);
  }
  pack(source);
  if (dot_ != Dot::Bytes || !is_plain_avx2() || bound_stretches()) return;
  dot_ = Dot::Words;
  pack(source);
}

void IntegerWeights::pack(const IntegerSource& source) {
  panels_ = Buffer(group_offset(groups()));
  column_sums_.assign(spec_.out_channels, 0);
  if (panels_.size() == 0) return;
  std::memset(panels_.data(), 0, panels_.size());
  for (int64_t group = 0; group < groups(); ++group) {
    for (int64_t column = 0; column < group_columns(); column += panel_width()) {
      pack_panel(source, group * group_columns() + column, std::min(panel_width(), group_columns() - column),
                 panels_.data<int8_t>() + group_offset(group) + column * padded_depth());
    }
  }
}

bool IntegerWeights::bound_stretches() {
  std::vector<Stretch> stretches;
  const int8_t* panel = panels_.data<int8_t>();
  for (int64_t group = 0; group < groups(); ++group) {
    for (int64_t column = 0; column < group_columns(); column += panel_width()) {
      const int64_t width = round_up(std::min(panel_width(), group_columns() - column), vector_lanes());
      for (int64_t run = 0; run < runs_; ++run) {
        for (int64_t done = 0; done < run_length_; done += kStretchBytes) {
          const int64_t steps = divide_up(std::min(kStretchBytes, run_length_ - done), 4);
          stretches.push_back(measure_stretch(panel, steps, width));
          panel += 4 * steps * width;
        }
      }
    }
  }
  const auto saturating_below = [&](int code) {
    return std::ranges::count_if(stretches, [&](const Stretch& stretch) { return stretch.safe_code < code; });
  };
  if (run_length_ < kStretchBytes || runs_ * divide_up(run_length_, kStretchBytes) > kMostStretches)
    return saturating_below(255) == 0;
  if (2 * saturating_below(kLowestSafeCode) > std::ssize(stretches)) return false;
  stretches_.assign(stretches.begin(), stretches.end());
  return true;
}

const IntegerWeights::Stretch* IntegerWeights::stretches(int64_t group, int64_t column) const {
  return stretches_.data() +
         (group * divide_up(group_columns(), panel_width()) + column / panel_width()) * stretch_count();
}

int64_t IntegerWeights::padded_depth() const { return runs_ * round_up(run_length_, step_bytes()); }

int64_t IntegerWeights::group_offset(int64_t group) const {
  return group * round_up(group_columns(), vector_lanes()) * padded_depth();
}

void IntegerWeights::pack_panel(const IntegerSource& source, int64_t first, int64_t columns, int8_t* panel) {
  const int64_t step = step_bytes();
  const int64_t width = round_up(columns, vector_lanes());
  const int64_t channels = spec_.in_channels / spec_.groups;
  const int64_t column_stride = source.column_stride;
  const auto flip = static_cast<uint8_t>(shift_);
  int32_t* __restrict sums = column_sums_.data() + first;
  for (int64_t run = 0; run < runs_; ++run, panel += round_up(run_length_, step) * width) {
    for (int64_t tap = 0, k = 0; tap < taps_in_run_; ++tap) {
      const uint8_t* __restrict from =
          static_cast<const uint8_t*>(source.data) + first * column_stride + run * taps_in_run_ + tap;
      for (int64_t channel = 0; channel < channels; ++channel, ++k, from += source.channel_stride) {
        int8_t* __restrict to = panel + (k & -step) * width + (k & (step - 1));
        for (int64_t column = 0; column < columns; ++column) {
          const auto weight = static_cast<int8_t>(from[column * column_stride] ^ flip);
          to[column * step] = weight;
          sums[column] += weight;
        }
      }
    }
  }
}

}  // namespace whimbrel::cpu
