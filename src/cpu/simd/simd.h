// The vector type of a *.simd.cpp file (see target.h). Arithmetic, comparisons, `mask ? a : b` and `v[lane]` are the
// compiler's own operators; a product and a sum fuse only through `fma`.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "cpu/simd/target.h"

#if defined(WHIMBREL_SIMD_AVX2) || defined(WHIMBREL_SIMD_AVX512)
#include <immintrin.h>
#elif defined(WHIMBREL_SIMD_NEON)
#include <arm_neon.h>
#endif

WHIMBREL_SIMD_BEGIN

inline constexpr Variant kVariant = Variant::WHIMBREL_SIMD_VARIANT;
inline constexpr bool kNeon = kVariant == Variant::Portable && kPortableIsNeon;
inline constexpr int64_t kLanes = lanes_of(kVariant);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using IntVec = int32_t __attribute__((vector_size(kLanes * sizeof(float))));  // Also what a comparison gives.
using UintVec = uint32_t __attribute__((vector_size(kLanes * sizeof(float))));

WHIMBREL_INLINE Vec splat(float value) { return value - Vec{}; }  // Subtracting zero keeps the sign of -0.
WHIMBREL_INLINE IntVec splat_int(int32_t value) { return value - IntVec{}; }
WHIMBREL_INLINE IntVec as_int(Vec v) { return reinterpret_cast<IntVec>(v); }
WHIMBREL_INLINE Vec as_float(IntVec v) { return reinterpret_cast<Vec>(v); }
WHIMBREL_INLINE Vec to_float(IntVec v) { return __builtin_convertvector(v, Vec); }
WHIMBREL_INLINE IntVec truncate_to_int(Vec v) { return __builtin_convertvector(v, IntVec); }

// Loads and stores need no alignment at all.
WHIMBREL_INLINE Vec load(const void* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

WHIMBREL_INLINE void store(float* to, Vec v) {
  // Unlike memcpy, a typed store tells the compiler that it changes no pointer or size.
  typedef float Unaligned __attribute__((vector_size(sizeof(Vec)), aligned(1)));  // Clang ignores it after `using`.
  *reinterpret_cast<Unaligned*>(to) = v;
}

// 0, 1, 2, ...
WHIMBREL_INLINE IntVec lane_indices() {
  static constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return as_int(load(kIndices));
}

// True in the first `count` lanes.
WHIMBREL_INLINE IntVec first_lanes(int64_t count) { return lane_indices() < static_cast<int32_t>(count); }

// The partial forms touch only the first `count` floats, 0 <= count <= kLanes. The other lanes load as zero.
WHIMBREL_INLINE Vec load_partial(const void* from, int64_t count) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_maskload_ps(static_cast<const float*>(from), reinterpret_cast<__m256i>(first_lanes(count)));
#else
  Vec v{};
  std::memcpy(&v, from, static_cast<size_t>(count) * sizeof(float));
  return v;
#endif
}

WHIMBREL_INLINE Vec load_partial(const void* from, int64_t count, float rest) {
  return first_lanes(count) ? load_partial(from, count) : splat(rest);
}

WHIMBREL_INLINE void store_partial(float* to, Vec v, int64_t count) {
#if defined(WHIMBREL_SIMD_AVX512)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), v);
#elif defined(WHIMBREL_SIMD_AVX2)
  // AMD's masked store is microcoded, and several times slower than these steps.
  if (count == kLanes) return store(to, v);
  __m128 part = _mm256_castps256_ps128(v);
  if ((count & 4) != 0) {
    _mm_storeu_ps(to, part);
    part = _mm256_extractf128_ps(v, 1);
    to += 4;
  }
  if ((count & 2) != 0) {
    _mm_storeu_si64(to, _mm_castps_si128(part));
    part = _mm_movehl_ps(part, part);
    to += 2;
  }
  if ((count & 1) != 0) _mm_store_ss(to, part);
#else
  std::memcpy(to, &v, static_cast<size_t>(count) * sizeof(float));
#endif
}

// A whole vector where `available` allows it, and otherwise the `available` (at least 0) floats that there are.
WHIMBREL_INLINE Vec load_up_to(const void* from, int64_t available) {
  return available >= kLanes ? load(from) : load_partial(from, available);
}

WHIMBREL_INLINE void store_up_to(float* to, Vec v, int64_t available) {
  if (available >= kLanes) return store(to, v);
  store_partial(to, v, available);
}

// a * b + c, rounded once where the CPU can.
WHIMBREL_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(WHIMBREL_SIMD_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// sum += a * b, for a loop whose sums nearly fill the registers. Left to itself, GCC reorders such a loop and lets
// the sums wander from register to register and onto the stack.
WHIMBREL_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if (defined(WHIMBREL_SIMD_AVX2) || defined(WHIMBREL_SIMD_AVX512)) && !defined(__clang__)
  Vec pinned = sum;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(pinned) : "v"(a), "vm"(b));
  sum = pinned;
#else
  sum = fma(a, b, sum);
#endif
}

// The same with one lane of `a` for all of b's. NEON takes the lane as an operand, so one load serves four steps.
template <int kLane>
WHIMBREL_INLINE void accumulate_lane(Vec& sum, Vec a, Vec b) {
#if defined(WHIMBREL_SIMD_NEON)
  Vec pinned = sum;
  asm volatile("fmla %0.4s, %2.4s, %1.s[%3]" : "+w"(pinned) : "w"(a), "w"(b), "i"(kLane));
  sum = pinned;
#else
  accumulate(sum, splat(a[kLane]), b);
#endif
}

// Where either operand is NaN, `max` and `min` give `b`: write max(limit, x) to keep a NaN of x. Neither of NEON's two
// kinds does that, so it compares and selects.
WHIMBREL_INLINE Vec max(Vec a, Vec b) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_maskz_max_ps(0xFFFF, a, b);  // The unmasked forms trip GCC 12's -Wmaybe-uninitialized.
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

WHIMBREL_INLINE Vec min(Vec a, Vec b) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_maskz_min_ps(0xFFFF, a, b);
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}

WHIMBREL_INLINE Vec sqrt(Vec v) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_maskz_sqrt_ps(0xFFFF, v);
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_sqrt_ps(v);
#elif defined(WHIMBREL_SIMD_NEON)
  return vsqrtq_f32(v);
#else
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = __builtin_sqrtf(v[lane]);
  return v;
#endif
}

WHIMBREL_INLINE Vec clamp(Vec x, Vec low, Vec high) { return min(high, max(low, x)); }  // Keeps a NaN of x.
WHIMBREL_INLINE Vec abs(Vec v) { return as_float(as_int(v) & INT32_MAX); }
WHIMBREL_INLINE Vec copy_sign(Vec magnitude, Vec sign) {
  return as_float(as_int(abs(magnitude)) | (as_int(sign) & INT32_MIN));
}

// Widens kLanes bytes.
WHIMBREL_INLINE IntVec load_bytes(const uint8_t* from) {
#if defined(WHIMBREL_SIMD_AVX512)
  return reinterpret_cast<IntVec>(
      _mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(WHIMBREL_SIMD_AVX2)
  return reinterpret_cast<IntVec>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#elif defined(WHIMBREL_SIMD_NEON)
  uint32_t four = 0;
  std::memcpy(&four, from, sizeof four);
  return reinterpret_cast<IntVec>(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(vdup_n_u32(four))))));
#else
  IntVec v{};
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = from[lane];
  return v;
#endif
}

template <int kDistance, int... kLane>
WHIMBREL_INLINE Vec swap_lanes(Vec v, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (kLane ^ kDistance)...);
}

// Combines all lanes pairwise, in a fixed order, and leaves the result in every lane.
template <int kDistance = kLanes / 2, typename Combine>
WHIMBREL_INLINE Vec fold_lanes(Vec v, Combine combine) {
  v = combine(v, swap_lanes<kDistance>(v, std::make_integer_sequence<int, kLanes>{}));
  if constexpr (kDistance > 1) return fold_lanes<kDistance / 2>(v, combine);
  return v;
}

// `reduce_max` and `reduce_min` may lose a NaN; `any(v != v)` finds one.
WHIMBREL_INLINE float reduce_sum(Vec v) {
  return fold_lanes(v, [](Vec a, Vec b) { return a + b; })[0];
}
WHIMBREL_INLINE float reduce_max(Vec v) {
  return fold_lanes(v, [](Vec a, Vec b) { return max(a, b); })[0];
}
WHIMBREL_INLINE float reduce_min(Vec v) {
  return fold_lanes(v, [](Vec a, Vec b) { return min(a, b); })[0];
}
WHIMBREL_INLINE bool any(IntVec mask) {
  return as_int(fold_lanes(as_float(mask), [](Vec a, Vec b) { return as_float(as_int(a) | as_int(b)); }))[0] != 0;
}

// The lane of the pair (a, b) that lands in `lane` at one step of the transposition. Steps 1 and 2 work inside groups
// of four lanes and the later ones move whole groups, so that each is one cheap instruction on x86.
constexpr int transposed_lane(int step, int lane, bool high) {
  constexpr int kWidth = kLanes;
  if (step == 1) return (lane & ~3) + (lane & 3) / 2 + (high ? 2 : 0) + (lane & 1) * kWidth;
  const int kept = (lane & ~step) + (high ? step : 0);
  return (lane & step) != 0 ? kept + kWidth : kept;
}

template <int kStep, int... kLane>
WHIMBREL_INLINE void transpose_step(Vec* rows, std::integer_sequence<int, kLane...> lanes) {
  WHIMBREL_UNROLL
  for (int row = 0; row < kLanes; ++row) {
    if ((row & kStep) != 0) continue;
    const Vec a = rows[row];
    const Vec b = rows[row + kStep];
    rows[row] = __builtin_shufflevector(a, b, transposed_lane(kStep, kLane, false)...);
    rows[row + kStep] = __builtin_shufflevector(a, b, transposed_lane(kStep, kLane, true)...);
  }
  if constexpr (kStep * 2 < kLanes) transpose_step<kStep * 2>(rows, lanes);
}

// Transposes a square block of kLanes vectors in registers.
WHIMBREL_INLINE void transpose(Vec (&rows)[kLanes]) {
  transpose_step<1>(rows, std::make_integer_sequence<int, kLanes>{});
  // The first two steps leave the middle rows of every four exchanged.
  WHIMBREL_UNROLL
  for (int row = 0; row < kLanes; row += 4) {
    const Vec second = rows[row + 1];
    rows[row + 1] = rows[row + 2];
    rows[row + 2] = second;
  }
}

// out[i] = function(in[i]) for `count` floats, a vector at a time. `out` may be `in`.
template <typename Function>
WHIMBREL_INLINE void transform(const float* in, float* out, int64_t count, Function function) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, function(load(in + i)));
  if (i < count) store_partial(out + i, function(load_partial(in + i, count - i)), count - i);
}

WHIMBREL_SIMD_END
