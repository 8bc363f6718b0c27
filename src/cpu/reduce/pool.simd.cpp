#include "cpu/reduce/pool.h"

#include "cpu/move/walk.h"
#include "cpu/simd/sums.h"

WHIMBREL_SIMD_BEGIN
namespace {

// The taps of one output position: how many there are along each axis, and how many elements apart.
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

// Calls visit(window, first input, first output, taps with padding) for the output positions from `begin` to `end`,
// which count across samples.
template <class Visit>
WHIMBREL_INLINE void for_each_window(const PoolAxes& axes, int64_t channels, int64_t begin, int64_t end, Visit visit) {
  const int64_t line_size = axes[2].input * channels;
  const int64_t plane_size = axes[1].input * line_size;
  // The dilation of an axis with one tap can be any number, so it stays out of the product.
  const auto step = [&](int axis, int64_t size) { return std::min(axes[axis].dilation, axes[axis].input) * size; };
  Window window{{}, {step(0, plane_size), step(1, line_size), step(2, channels)}, 1};
  while (begin < end) {
    const int64_t line = begin / axes[2].output;
    const int64_t plane = line / axes[1].output;
    const PoolAxis::Taps z = axes[0].taps(plane % axes[0].output);
    const PoolAxis::Taps y = axes[1].taps(line % axes[1].output);
    const int64_t from = (plane / axes[0].output * axes[0].input + z.first) * plane_size + y.first * line_size;
    window.counts[0] = z.count;
    window.counts[1] = y.count;
    for (int64_t column = begin % axes[2].output; column < axes[2].output && begin < end; ++column, ++begin) {
      const PoolAxis::Taps x = axes[2].taps(column);
      window.counts[2] = x.count;
      visit(window, from + x.first * channels, begin * channels,
            static_cast<double>(z.padded_count * y.padded_count) * static_cast<double>(x.padded_count));
    }
  }
}

// Signed codes keep their order as unsigned ones once their top bit is flipped.
template <class Codes>
WHIMBREL_INLINE void largest_codes(const Window& window, const uint8_t* in, uint8_t* out, uint8_t flip) {
  Codes largest{};
  for (int64_t z = 0; z < window.counts[0]; ++z) {
    for (int64_t y = 0; y < window.counts[1]; ++y) {
      for (int64_t x = 0; x < window.counts[2]; ++x) {
        Codes codes;
        std::memcpy(&codes, in + z * window.steps[0] + y * window.steps[1] + x * window.steps[2], sizeof codes);
        codes ^= flip;
        largest = codes > largest ? codes : largest;
      }
    }
  }
  largest ^= flip;
  std::memcpy(out, &largest, sizeof largest);
}

}  // namespace

void pool_positions(PoolKind kind, const PoolAxes& axes, const float* in, float* out, int64_t channels, int64_t begin,
                    int64_t end) {
  for_each_window(axes, channels, begin, end, [=](Window& window, int64_t from, int64_t to, double padded_taps) {
    const int64_t taps = window.counts[0] * window.counts[1] * window.counts[2];
    if (taps == 0) {
      std::fill_n(out + to, channels, kind == PoolKind::Max ? std::numeric_limits<float>::lowest() : 0);
    } else if (kind == PoolKind::Max) {
      pool_position<true>(window, in + from, out + to, channels);
    } else {
      window.scale = 1 / static_cast<float>(kind == PoolKind::Average ? static_cast<double>(taps) : padded_taps);
      pool_position<false>(window, in + from, out + to, channels);
    }
  });
}

void pool_code_positions(const PoolAxes& axes, const uint8_t* in, uint8_t* out, uint8_t flip, int64_t channels,
                         int64_t begin, int64_t end) {
  using Many = uint8_t __attribute__((vector_size(sizeof(Vec))));
  using Few = uint8_t __attribute__((vector_size(8)));
  for_each_window(axes, channels, begin, end, [=](const Window& window, int64_t from, int64_t to, double) {
    int64_t c = 0;
    for (; c + sizeof(Many) <= channels; c += sizeof(Many))
      largest_codes<Many>(window, in + from + c, out + to + c, flip);
    for (; c + sizeof(Few) <= channels; c += sizeof(Few)) largest_codes<Few>(window, in + from + c, out + to + c, flip);
    for (; c < channels; ++c) largest_codes<uint8_t>(window, in + from + c, out + to + c, flip);
  });
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(pool_positions, void(PoolKind, const PoolAxes&, const float*, float*, int64_t, int64_t, int64_t))
WHIMBREL_SIMD_DECLARE(pool_code_positions,
                      void(const PoolAxes&, const uint8_t*, uint8_t*, uint8_t, int64_t, int64_t, int64_t))

namespace {

void share_positions(const PoolAxes& axes, int64_t samples, int64_t pixel_floats, const Compute& compute,
                     FunctionRef<void(int64_t, int64_t, int)> body) {
  int64_t positions = samples;
  int64_t reads = pixel_floats;
  for (const PoolAxis& axis : axes) {
    positions *= axis.output;
    reads *= std::min(axis.kernel, axis.input);
  }
  compute.parallel_ranges(positions, rows_per_grain(reads, 4 * kStreamGrain), body);
}

}  // namespace

void pool_channels_last(PoolKind kind, const PoolAxes& axes, const float* in, float* out, int64_t samples,
                        int64_t channels, const Compute& compute) {
  share_positions(axes, samples, channels, compute, [&](int64_t begin, int64_t end, int) {
    WHIMBREL_SIMD_PICK(pool_positions)(kind, axes, in, out, channels, begin, end);
  });
}

void max_pool_codes(const PoolAxes& axes, const void* in, void* out, bool is_signed, int64_t samples, int64_t channels,
                    const Compute& compute) {
  share_positions(axes, samples, (channels + 3) / 4, compute, [&](int64_t begin, int64_t end, int) {
    WHIMBREL_SIMD_PICK(pool_code_positions)
    (axes, static_cast<const uint8_t*>(in), static_cast<uint8_t*>(out), is_signed ? 128 : 0, channels, begin, end);
  });
}

}  // namespace whimbrel::cpu
#endif
