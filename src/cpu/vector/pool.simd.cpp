#include "cpu/vector/pool.h"

#include "cpu/vector/sums.h"
#include "cpu/vector/walk.h"

WHIMBREL_SIMD_BEGIN
namespace {

// The taps of one output position: how many there are along each axis, and how many floats apart.
struct Window {
  int64_t counts[3];
  int64_t steps[3];
  float scale;
};

template <bool kMax, int kVectors>
WHIMBREL_INLINE void pool_strip(const Window& window, const float* in, float* out, int64_t lanes) {
  Vec totals[kVectors];
  WHIMBREL_UNROLL
  for (Vec& total : totals) total = splat(kMax ? -kInfinity : 0);
  for (int64_t z = 0; z < window.counts[0]; ++z) {
    for (int64_t y = 0; y < window.counts[1]; ++y) {
      const float* line = in + z * window.steps[0] + y * window.steps[1];
      for (int64_t x = 0; x < window.counts[2]; ++x) {
        WHIMBREL_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          const Vec value = load_up_to(line + x * window.steps[2] + j * kLanes, lanes);
          totals[j] = kMax ? max_or_nan(totals[j], value) : totals[j] + value;
        }
      }
    }
  }
  WHIMBREL_UNROLL
  for (int j = 0; j < kVectors; ++j) store_up_to(out + j * kLanes, kMax ? totals[j] : totals[j] * window.scale, lanes);
}

template <bool kMax>
void pool_position(const Window& window, const float* in, float* out, int64_t channels) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= channels; c += 4 * kLanes) pool_strip<kMax, 4>(window, in + c, out + c, kLanes);
  for (; c < channels; c += kLanes) pool_strip<kMax, 1>(window, in + c, out + c, channels - c);
}

}  // namespace

// The output positions from `begin` to `end`, counted across samples.
void pool_positions(PoolKind kind, const PoolAxes& axes, const float* in, float* out, int64_t channels, int64_t begin,
                    int64_t end) {
  const int64_t line_floats = axes[2].input * channels;
  const int64_t plane_floats = axes[1].input * line_floats;
  // The dilation of an axis with one tap can be any number, so it stays out of the product.
  const auto step = [&](int axis, int64_t floats) { return std::min(axes[axis].dilation, axes[axis].input) * floats; };
  Window window{{}, {step(0, plane_floats), step(1, line_floats), step(2, channels)}, 1};
  while (begin < end) {
    const int64_t line = begin / axes[2].output;
    const int64_t plane = line / axes[1].output;
    const PoolAxis::Taps z = axes[0].taps(plane % axes[0].output);
    const PoolAxis::Taps y = axes[1].taps(line % axes[1].output);
    const float* from = in + (plane / axes[0].output * axes[0].input + z.first) * plane_floats + y.first * line_floats;
    window.counts[0] = z.count;
    window.counts[1] = y.count;
    for (int64_t column = begin % axes[2].output; column < axes[2].output && begin < end; ++column, ++begin) {
      const PoolAxis::Taps x = axes[2].taps(column);
      window.counts[2] = x.count;
      float* to = out + begin * channels;
      const int64_t taps = z.count * y.count * x.count;
      if (taps == 0) {
        std::fill_n(to, channels, kind == PoolKind::Max ? std::numeric_limits<float>::lowest() : 0);
      } else if (kind == PoolKind::Max) {
        pool_position<true>(window, from + x.first * channels, to, channels);
      } else {
        const int64_t shares = kind == PoolKind::Average ? taps : z.padded_count * y.padded_count * x.padded_count;
        window.scale = 1 / static_cast<float>(shares);
        pool_position<false>(window, from + x.first * channels, to, channels);
      }
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(pool_positions, void(PoolKind, const PoolAxes&, const float*, float*, int64_t, int64_t, int64_t))

void pool_channels_last(PoolKind kind, const PoolAxes& axes, const float* in, float* out, int64_t samples,
                        int64_t channels, const Compute& compute) {
  int64_t positions = samples;
  int64_t reads = channels;
  for (const PoolAxis& axis : axes) {
    positions *= axis.output;
    reads *= std::min(axis.kernel, axis.input);
  }
  compute.parallel_ranges(positions, rows_per_grain(reads, 4 * kStreamGrain), [&](int64_t begin, int64_t end, int) {
    WHIMBREL_SIMD_PICK(pool_positions)(kind, axes, in, out, channels, begin, end);
  });
}

}  // namespace whimbrel::cpu
#endif
