#include "cpu/resize/resize.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

namespace {

WHIMBREL_INLINE Vec pick_lanes(Vec v, IntVec lanes) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_maskz_permutexvar_ps(0xFFFF, reinterpret_cast<__m512i>(lanes), v);
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_permutevar8x32_ps(v, reinterpret_cast<__m256i>(lanes));
#else
  Vec picked{};
  WHIMBREL_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) picked[lane] = v[lanes[lane] & (kLanes - 1)];
  return picked;
#endif
}

template <int... kLane>
WHIMBREL_INLINE Vec gather(const float* in, const int32_t* sources, std::integer_sequence<int, kLane...> /*lanes*/) {
  using Bits = int32_t __attribute__((may_alias));
  return as_float(IntVec{reinterpret_cast<const Bits*>(in)[sources[kLane]]...});
}

// Adds one tap to a vector of results; a copy has no weights.
template <bool kCopy>
WHIMBREL_INLINE Vec add_tap(Vec sum, Vec values, const float* weights, int64_t at, int64_t count) {
  if constexpr (kCopy) return values;
  return fma(values, load_up_to(weights + at, count), sum);
}

// Vectors run along the axis itself. When it grows, the sources of a vector of results lie within one vector.
// kTaps is 0 for any number.
template <int kTaps>
void along_axis(const float* in, float* out, int64_t length, const AxisTaps<float>& table, int64_t p, int64_t last) {
  const AxisTaps<float> taps = table;
  const int64_t count = kTaps != 0 ? kTaps : taps.taps;
  const int32_t* last_sources = taps.sources + (count - 1) * taps.size;
  for (; p + kLanes <= last; p += kLanes) {
    const int32_t base = taps.sources[p];
    Vec sum{};
    if (taps.ascending && last_sources[p + kLanes - 1] - base < kLanes) {
      const Vec window = load_up_to(in + base, length - base);
      for (int64_t tap = 0, at = p; tap < count; ++tap, at += taps.size) {
        const Vec values = pick_lanes(window, as_int(load(taps.sources + at)) - base);
        sum = add_tap<kTaps == 1>(sum, values, taps.weights, at, kLanes);
      }
    } else {
      for (int64_t tap = 0, at = p; tap < count; ++tap, at += taps.size) {
        const Vec values = gather(in, taps.sources + at, std::make_integer_sequence<int, kLanes>{});
        sum = add_tap<kTaps == 1>(sum, values, taps.weights, at, kLanes);
      }
    }
    store(out + p, sum);
  }
  if (p == last) return;
  Vec sum{};
  for (int64_t tap = 0, at = p; tap < count; ++tap, at += taps.size) {
    int32_t sources[kLanes];
    const Vec present = load_partial(taps.sources + at, last - p);
    std::memcpy(sources, &present, sizeof sources);
    const Vec values = gather(in, sources, std::make_integer_sequence<int, kLanes>{});
    sum = add_tap<kTaps == 1>(sum, values, taps.weights, at, last - p);
  }
  store_partial(out + p, sum, last - p);
}

void across_axis(const float* in, float* out, int64_t inner, AxisTaps<float> taps, int64_t first, int64_t last) {
  for (int64_t p = first; p < last; ++p) {
    float* target = out + p * inner;
    // The taps of every filter come in pairs.
    for (int64_t at = p; at < taps.taps * taps.size; at += 2 * taps.size) {
      const float* a = in + taps.sources[at] * inner;
      const float* b = in + taps.sources[at + taps.size] * inner;
      const Vec a_weight = splat(taps.weights[at]);
      const Vec b_weight = splat(taps.weights[at + taps.size]);
      int64_t i = 0;
      for (; at == p && i + kLanes <= inner; i += kLanes)
        store(target + i, fma(load(b + i), b_weight, fma(load(a + i), a_weight, Vec{})));
      for (; i < inner; i += kLanes) {
        const int64_t left = inner - i;
        const Vec sum = fma(load_up_to(a + i, left), a_weight, at == p ? Vec{} : load_up_to(target + i, left));
        store_up_to(target + i, fma(load_up_to(b + i, left), b_weight, sum), left);
      }
    }
  }
}

}  // namespace

void resample_line(const float* in, float* out, int64_t length, int64_t inner, const AxisTaps<float>& taps,
                   int64_t first, int64_t last) {
  if (inner > 1) return across_axis(in, out, inner, taps, first, last);
  if (taps.taps == 1) return along_axis<1>(in, out, length, taps, first, last);
  if (taps.taps == 2) return along_axis<2>(in, out, length, taps, first, last);
  along_axis<0>(in, out, length, taps, first, last);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(resample_line, decltype(interpolate_line))

void interpolate_line(const float* in, float* out, int64_t length, int64_t inner, const AxisTaps<float>& taps,
                      int64_t first, int64_t last) {
  WHIMBREL_SIMD_PICK(resample_line)(in, out, length, inner, taps, first, last);
}

}  // namespace whimbrel::cpu
#endif
