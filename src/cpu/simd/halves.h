// Vectors of 16-bit numbers, and their exact widening.
#pragma once

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));

WHIMBREL_INLINE Vec from_float16(Halves h) {
#if defined(WHIMBREL_SIMD_AVX512)
  return _mm512_maskz_cvtph_ps(0xFFFF, reinterpret_cast<__m256i>(h));
#elif defined(WHIMBREL_SIMD_AVX2)
  return _mm256_cvtph_ps(reinterpret_cast<__m128i>(h));
#elif defined(WHIMBREL_SIMD_NEON)
  return vcvt_f32_f16(reinterpret_cast<float16x4_t>(h));
#else
  const IntVec code = __builtin_convertvector(h, IntVec);
  const IntVec magnitude = code & 0x7FFF;
  const IntVec normal = (magnitude << 13) + (magnitude >= 0x7C00 ? splat_int(224 << 23) : splat_int(112 << 23));
  const Vec value = magnitude < 0x400 ? to_float(magnitude) * 0x1p-24F : as_float(normal);
  return as_float(as_int(value) | ((code > 0x7FFF) & INT32_MIN));
#endif
}

WHIMBREL_INLINE Vec load_float16(const void* from) {
  Halves halves;
  std::memcpy(&halves, from, sizeof halves);
  return from_float16(halves);
}

// Zero-extends kLanes 16-bit numbers.
WHIMBREL_INLINE IntVec load_words(const void* from) {
#if defined(WHIMBREL_SIMD_AVX512)
  return reinterpret_cast<IntVec>(
      _mm512_maskz_cvtepu16_epi32(0xFFFF, _mm256_loadu_si256(static_cast<const __m256i*>(from))));
#elif defined(WHIMBREL_SIMD_AVX2)
  return reinterpret_cast<IntVec>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from))));
#elif defined(WHIMBREL_SIMD_NEON)
  return reinterpret_cast<IntVec>(vmovl_u16(vreinterpret_u16_u8(vld1_u8(static_cast<const uint8_t*>(from)))));
#else
  uint16_t __attribute__((vector_size(2 * kLanes))) words;
  std::memcpy(&words, from, sizeof words);
  return __builtin_convertvector(words, IntVec);
#endif
}

WHIMBREL_INLINE Vec load_bfloat16(const void* from) {
  return reinterpret_cast<Vec>(reinterpret_cast<UintVec>(load_words(from)) << 16);
}

WHIMBREL_SIMD_END
