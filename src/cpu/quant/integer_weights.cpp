#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "cpu/gemm/block.h"
#include "cpu/quant/integer_block.h"
#include "cpu/quant/integer_winograd.h"

namespace whimbrel::cpu {
namespace {

// Keeps a column's sum within 32 bits.
constexpr int64_t kDeepest = (int64_t{1} << 24) - 1;

// More excess than this costs too much memory, and soon more time than the 16-bit form does.
constexpr size_t kStepsForEachExcess = 5;
constexpr int kLargestPair = 128;

bool could_saturate(const int8_t* step) {
  int exceeds = 0;
  for (size_t i = 0; i < sizeof(IntegerWeights::Excess::weights); i += 2)
    exceeds |= static_cast<int>(std::abs(step[i] + step[i + 1]) > kLargestPair);
  return exceeds != 0;
}

IntegerWeights::Excess take_excess(int8_t* step, int32_t run, int32_t offset) {
  IntegerWeights::Excess excess{run, offset, {}};
  for (size_t i = 0; i < sizeof excess.weights; i += 2) {
    if (std::abs(step[i] + step[i + 1]) > kLargestPair) std::swap(step[i], excess.weights[i]);
  }
  return excess;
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
  if (dot_ != Dot::Bytes || !is_plain_avx2() || (depth() <= kSafeDepth && split_off_excess())) return;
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

bool IntegerWeights::split_off_excess() {
  constexpr int64_t kStepBytes = sizeof(Excess::weights);
  const size_t most = panels_.size() / kStepBytes / kStepsForEachExcess;
  std::vector<Excess> steps;
  std::vector<size_t> ends;
  for (int64_t group = 0; group < groups(); ++group) {
    for (int64_t column = 0; column < group_columns(); column += vector_lanes()) {
      const int64_t first = column / panel_width() * panel_width();
      const int64_t width = round_up(std::min(panel_width(), group_columns() - first), vector_lanes());
      int8_t* step = panels_.data<int8_t>() + group_offset(group) + first * padded_depth() + 4 * (column - first);
      for (int32_t run = 0; run < runs_; ++run) {
        for (int32_t offset = 0; offset < run_length_; offset += 4, step += 4 * width) {
          if (could_saturate(step)) steps.push_back(take_excess(step, run, offset));
        }
      }
      if (steps.size() > most) return false;
      ends.push_back(steps.size());
    }
  }
  excess_.assign(steps.begin(), steps.end());
  excess_ends_ = std::move(ends);
  return true;
}

std::span<const IntegerWeights::Excess> IntegerWeights::excess(int64_t group, int64_t column) const {
  if (excess_.empty()) return {};
  const int64_t vector = group * divide_up(group_columns(), vector_lanes()) + column / vector_lanes();
  return {excess_.data() + (vector == 0 ? 0 : excess_ends_[vector - 1]), excess_.data() + excess_ends_[vector]};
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
