#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "cpu/gemm/amx_sizes.h"
#include "cpu/gemm/gemm.h"
#include "cpu/int8/integer_block.h"
#include "cpu/int8/integer_winograd.h"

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

// The fastest come first. AVX-512 without VNNI has no bounded form, so its line keeps it from taking AVX2's.
constexpr IntegerKernel kIntegerKernels[] = {
    {{CpuFeature::Avx512Vnni}, Dot::Bytes}, {{CpuFeature::Avx512}, Dot::Words},  {{CpuFeature::AvxVnni}, Dot::Bytes},
    {{CpuFeature::Avx2}, Dot::Bytes, true}, {{CpuFeature::NeonDot}, Dot::Bytes}, {{}, Dot::Words},
};

}  // namespace

const IntegerKernel& best_integer_kernel() {
  return *std::ranges::find_if(kIntegerKernels, [features = active_features()](const IntegerKernel& kernel) {
    return features.has_all(kernel.needs);
  });
}

IntegerWeights::IntegerWeights(const ConvSpec& spec, const IntegerSource& source, Dot dot, const Compute& compute)
    : spec_(spec),
      depthwise_(spec.groups > 1 && spec.groups == spec.in_channels && spec.groups == spec.out_channels),
      dot_(depthwise_ || (best_integer_kernel().needs_bounds && suits_winograd(spec)) ? Dot::Words : dot),
      taps_in_run_(spec.groups == 1 && spec.dilations[2] == 1 ? spec.kernel[2] : 1),
      runs_(spec.kernel[0] * spec.kernel[1] * spec.kernel[2] / taps_in_run_),
      run_length_(spec.in_channels / spec.groups * taps_in_run_),
      shift_(source.is_signed ? 0 : 128) {
  if (depth() > kDeepest) {
    fail(ErrorCode::LimitExceeded, "an integer product of depth {} could overflow int32; the most is {}", depth(),
         kDeepest);
  }
  // A tile that is over half padding is no faster than vectors.
  suits_amx_ = dot_ == Dot::Bytes && depth() >= 2 * kAmxSide && depth() <= kSafeDepth &&
               group_columns() >= kAmxSide / 2 && can_use_amx();
  pack(source, compute);
  if (dot_ != Dot::Bytes || !best_integer_kernel().needs_bounds || bound_stretches()) return;
  dot_ = Dot::Words;
  pack(source, compute);
}

void IntegerWeights::pack(const IntegerSource& source, const Compute& compute) {
  panels_ = Buffer(group_offset(groups()));
  column_sums_.assign(spec_.out_channels, 0);
  if (panels_.size() == 0) return;
  const TileShape tile = integer_tile();
  for (int64_t group = 0; group < groups(); ++group) {
    int8_t* panels = panels_.data<int8_t>() + group_offset(group);
    pack_in_parallel(depth(), group_columns(), tile.columns, compute, [&](int64_t first, int64_t count) {
      std::memset(panels + first * padded_depth(), 0, round_up(count, tile.column_multiple) * padded_depth());
      for (int64_t column = first; column < first + count; column += tile.columns) {
        pack_panel(source, group * group_columns() + column, std::min(tile.columns, group_columns() - column),
                   panels + column * padded_depth());
      }
    });
  }
}

bool IntegerWeights::bound_stretches() {
  std::vector<Stretch> stretches;
  const int8_t* panel = panels_.data<int8_t>();
  for (int64_t group = 0; group < groups(); ++group) {
    for (int64_t column = 0; column < group_columns(); column += integer_tile().columns) {
      const int64_t width =
          round_up(std::min(integer_tile().columns, group_columns() - column), integer_tile().column_multiple);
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
         (group * divide_up(group_columns(), integer_tile().columns) + column / integer_tile().columns) *
             stretch_count();
}

int64_t IntegerWeights::padded_depth() const { return runs_ * round_up(run_length_, step_bytes()); }

int64_t IntegerWeights::group_offset(int64_t group) const {
  return group * round_up(group_columns(), integer_tile().column_multiple) * padded_depth();
}

void IntegerWeights::pack_panel(const IntegerSource& source, int64_t first, int64_t columns, int8_t* panel) {
  const int64_t step = step_bytes();
  const int64_t width = round_up(columns, integer_tile().column_multiple);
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
