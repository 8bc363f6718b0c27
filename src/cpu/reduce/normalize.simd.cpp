#include "cpu/reduce/normalize.h"

#include <algorithm>
#include <cmath>

#include "cpu/move/walk.h"
#include "cpu/simd/sums.h"

WHIMBREL_SIMD_BEGIN
namespace {

WHIMBREL_INLINE void shift_and_scale(const float* in, float* out, int64_t count, float mean, float scale, float bias) {
  transform(in, out, count, [=](Vec x) { return fma(x - mean, splat(scale), splat(bias)); });
}

}  // namespace

void normalize_rows(const Normalization<float>& job, int64_t begin, int64_t end) {
  const int64_t length = job.channels * job.inner;
  const double share = 1 / static_cast<double>(length);
  for (int64_t row = begin; row < end; ++row) {
    const float* in = job.in + row * length;
    float* out = job.out + row * length;
    // Two passes, because the mean of the squares less the square of the mean cancels where the mean is large.
    const float mean =
        job.center ? static_cast<float>(sum_row(in, length, [](Vec x, int64_t) { return x; }) * share) : 0;
    const double variance = sum_row(in, length, [=](Vec x, int64_t) { return (x - mean) * (x - mean); }) * share;
    const float factor = 1 / __builtin_sqrtf(static_cast<float>(variance) + job.epsilon);
    if (job.mean != nullptr) job.mean[row] = mean;
    if (job.inverse_deviation != nullptr) job.inverse_deviation[row] = factor;

    const int64_t first = job.groups == 1 ? 0 : row % job.groups * job.channels;
    const float* scale = job.scale != nullptr ? job.scale + first : nullptr;
    const float* bias = job.bias != nullptr ? job.bias + first : nullptr;
    if (job.inner != 1) {
      for (int64_t c = 0; c < job.channels; ++c) {
        shift_and_scale(in + c * job.inner, out + c * job.inner, job.inner, mean,
                        scale != nullptr ? factor * scale[c] : factor, bias != nullptr ? bias[c] : 0);
      }
      continue;
    }
    const auto finish = [=](int64_t i, int64_t left) __attribute__((always_inline)) {
      const Vec unit = (load_up_to(in + i, left) - mean) * factor;
      store_up_to(out + i,
                  fma(unit, scale != nullptr ? load_up_to(scale + i, left) : splat(1),
                      bias != nullptr ? load_up_to(bias + i, left) : Vec{}),
                  left);
    };
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) finish(i, kLanes);
    if (i < length) finish(i, length - i);
  }
}

// Array 0 of the block's walk is the data, and array 1 the parameters.
void affine_block(const ChannelAffine& affine, const float* source, float* target, const WalkBlock& block) {
  const int64_t count = block.columns.size;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    const float* in = source + block.row_start(0, row);
    float* out = target + block.row_start(0, row);
    const float* mean = affine.mean + block.row_start(1, row);
    const float* scale = affine.scale + block.row_start(1, row);
    const float* bias = affine.bias + block.row_start(1, row);
    if (block.columns.step[1] == 0) {
      shift_and_scale(in, out, count, *mean, *scale, *bias);
      continue;
    }
    for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
      const Vec centered = load_up_to(in + i, left) - load_up_to(mean + i, left);
      store_up_to(out + i, fma(centered, load_up_to(scale + i, left), load_up_to(bias + i, left)), left);
    }
  }
}

// For each column of a block that fits the cache: its mean, and the sum of its squared deviations from that.
void column_moments(const float* in, int64_t rows, int64_t columns, float* means, float* squares) {
  const float share = 1 / static_cast<float>(rows);
  // The CPU cannot foresee a walk down the columns, so the two passes fetch the next block in order.
  auto ahead = reinterpret_cast<uintptr_t>(in + rows * columns);
  for (int64_t column = 0, left = columns; left > 0; column += kLanes, left -= kLanes) {
    const auto sum_of = [&](auto term) __attribute__((always_inline)) {
      Vec sums[4] = {};
      int64_t row = 0;
      for (; row + 4 <= rows; row += 4) {
        for (int64_t lane = 0; lane < kLanes; lane += 8, ahead += std::min<int64_t>(kLanes, 8) * 8)
          __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        WHIMBREL_UNROLL
        for (int j = 0; j < 4; ++j) sums[j] += term(load_up_to(in + (row + j) * columns + column, left));
      }
      for (; row < rows; ++row) sums[0] += term(load_up_to(in + row * columns + column, left));
      return (sums[0] + sums[1]) + (sums[2] + sums[3]);
    };
    const Vec origin = load_up_to(in + column, left);
    const Vec mean = origin + sum_of([=](Vec x) { return x - origin; }) * share;
    store_up_to(means + column, mean, left);
    store_up_to(squares + column, sum_of([=](Vec x) { return (x - mean) * (x - mean); }), left);
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(normalize_rows, void(const Normalization<float>&, int64_t, int64_t))
WHIMBREL_SIMD_DECLARE(affine_block, void(const ChannelAffine&, const float*, float*, const WalkBlock&))
WHIMBREL_SIMD_DECLARE(column_moments, void(const float*, int64_t, int64_t, float*, float*))

void normalize(const Normalization<float>& job, const Compute& compute) {
  compute.parallel_ranges(job.rows, rows_per_grain(job.channels * job.inner, kStreamGrain / 2),
                          [&](int64_t begin, int64_t end, int) {
                            WHIMBREL_SIMD_PICK(normalize_rows)(job, begin, end);
                          });
}

void normalize(const Normalization<double>& job, const Compute& compute) {
  const int64_t length = job.channels * job.inner;
  compute.parallel_ranges(job.rows, rows_per_grain(length), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const double* in = job.in + row * length;
      double mean = 0;
      for (int64_t i = 0; job.center && i < length; ++i) mean += in[i];
      mean /= static_cast<double>(length);
      double squares = 0;
      for (int64_t i = 0; i < length; ++i) squares += (in[i] - mean) * (in[i] - mean);
      const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + job.epsilon);
      if (job.mean != nullptr) job.mean[row] = mean;
      if (job.inverse_deviation != nullptr) job.inverse_deviation[row] = factor;
      for (int64_t i = 0; i < length; ++i) {
        const int64_t c = row % job.groups * job.channels + i / job.inner;
        job.out[row * length + i] = (in[i] - mean) * factor * (job.scale != nullptr ? job.scale[c] : 1) +
                                    (job.bias != nullptr ? job.bias[c] : 0);
      }
    }
  });
}

void apply(const ChannelAffine& affine, const float* in, float* out, int64_t outer, int64_t channels, int64_t inner,
           const Compute& compute) {
  Walk walk;
  walk.add_axis(outer, {channels * inner, 0});
  walk.add_axis(channels, {inner, 1});
  walk.add_axis(inner, {1, 0});
  walk.for_each_block(compute, [&](const WalkBlock& block) {
    WHIMBREL_SIMD_PICK(affine_block)(affine, in, out, block);
  });
}

void channel_moments(const float* in, int64_t positions, int64_t channels, const float* scale, float epsilon,
                     float* mean, float* factor, const Compute& compute) {
  // The statistics take one sweep of memory: each block gives its own, and those are merged in double precision.
  const int64_t height = std::clamp<int64_t>(rows_per_grain(channels, kStreamGrain / 2), 64, 512);
  const int64_t blocks = (positions + height - 1) / height;
  const Scratch<float> parts = compute.scratch<float>(2 * channels * blocks);
  const Scratch<double> totals = compute.scratch<double>(2 * channels);
  const auto rows_of = [&](int64_t block) { return std::min(height, positions - block * height); };
  const auto means_of = [&](int64_t block) { return parts.data() + 2 * channels * block; };
  double* sums = totals.data();
  double* squares = sums + channels;
  compute.parallel_ranges(blocks, rows_per_grain(height * channels), [&](int64_t begin, int64_t end, int) {
    const auto kernel = WHIMBREL_SIMD_PICK(column_moments);
    for (int64_t b = begin; b < end; ++b) {
      kernel(in + b * height * channels, rows_of(b), channels, means_of(b), means_of(b) + channels);
    }
  });
  std::fill_n(totals.data(), totals.size(), 0.0);
  for (int64_t block = 0; block < blocks; ++block) {
    const auto rows = static_cast<double>(rows_of(block));
    const float* part = means_of(block);
    for (int64_t c = 0; c < channels; ++c) {
      const double offset = static_cast<double>(part[c]) - parts[c];
      sums[c] += rows * offset;
      squares[c] += part[channels + c] + rows * offset * offset;
    }
  }
  for (int64_t c = 0; c < channels; ++c) {
    const double offset = sums[c] / static_cast<double>(positions);
    const double variance = std::max(squares[c] / static_cast<double>(positions) - offset * offset, 0.0);
    mean[c] = static_cast<float>(blocks > 0 ? parts[c] + offset : 0);
    factor[c] = static_cast<float>(scale[c] / std::sqrt(variance + epsilon));
  }
}

void normalize_channels_last(const float* in, float* out, int64_t samples, int64_t positions, int64_t channels,
                             const float* scale, const float* bias, float epsilon, const Compute& compute) {
  const Scratch<float> moments = compute.scratch<float>(2 * channels);
  float* mean = moments.data();
  float* factor = mean + channels;
  for (int64_t sample = 0; sample < samples; ++sample, in += positions * channels, out += positions * channels) {
    channel_moments(in, positions, channels, scale, epsilon, mean, factor, compute);
    apply({mean, factor, bias}, in, out, positions, channels, 1, compute);
  }
}

}  // namespace whimbrel::cpu
#endif
