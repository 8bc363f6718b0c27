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

// Vectors run along the axis itself. When it grows, the sources of a vector of results lie within one vector.
void along_axis(const float* in, float* out, int64_t length, AxisTaps<float> taps, int64_t first, int64_t last) {
  for (int64_t p = first; p < last; p += kLanes) {
    const int64_t count = last - p < kLanes ? last - p : kLanes;
    const int32_t* sources = taps.sources + p;
    const int32_t base = sources[0];
    const bool close = taps.ascending && sources[(taps.taps - 1) * taps.size + count - 1] - base < kLanes;
    const Vec window = load_up_to(in + base, length - base);
    Vec sum{};
    for (int64_t tap = 0; tap < taps.taps; ++tap, sources += taps.size) {
      Vec values;
      if (close) {
        values = pick_lanes(window, as_int(load_up_to(sources, count)) - base);
      } else {
        float gathered[kLanes] = {};
        for (int64_t lane = 0; lane < count; ++lane) std::memcpy(gathered + lane, in + sources[lane], sizeof(float));
        values = load(gathered);
      }
      sum = taps.weights == nullptr ? values : fma(values, load_up_to(taps.weights + tap * taps.size + p, count), sum);
    }
    store_up_to(out + p, sum, count);
  }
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
      for (int64_t i = 0; i < inner; i += kLanes) {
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
  if (inner == 1) return along_axis(in, out, length, taps, first, last);
  across_axis(in, out, inner, taps, first, last);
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
