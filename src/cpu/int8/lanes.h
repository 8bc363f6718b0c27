// Narrow integers in 32-bit lanes, and the dot products over them.
#pragma once

#include "cpu/int8/codes.h"
#include "cpu/simd/halves.h"

#if WHIMBREL_SIMD_ONCE && defined(__SSE2__)
#include <emmintrin.h>
#endif

WHIMBREL_SIMD_BEGIN

WHIMBREL_INLINE IntVec load_ints(const void* from) { return as_int(load(from)); }
WHIMBREL_INLINE void store_ints(void* to, IntVec v) { std::memcpy(to, &v, sizeof v); }

WHIMBREL_INLINE IntVec splat_four_bytes(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return splat_int(word);
}

// The nearest integers, plus `offset`, for magnitudes below 2^22.
WHIMBREL_INLINE IntVec round_to_int(Vec v, int32_t offset) {
  constexpr float kRounder = 12582912.0F;
  constexpr int32_t kRounderBits = 0x4B400000;
  return as_int(v + kRounder) + (offset - kRounderBits);
}

WHIMBREL_INLINE IntVec load_bytes_up_to(const uint8_t* from, int64_t available) {
  if (available >= kLanes) return load_bytes(from);
  uint8_t bytes[kLanes] = {};
  std::memcpy(bytes, from, static_cast<size_t>(available));
  return load_bytes(bytes);
}

// Sign-extends 2 * kLanes bytes to 16 bits each.
WHIMBREL_INLINE IntVec load_byte_pairs(const void* from) {
#if defined(WHIMBREL_SIMD_AVX512)
  return reinterpret_cast<IntVec>(_mm512_cvtepi8_epi16(_mm256_loadu_si256(static_cast<const __m256i*>(from))));
#elif defined(WHIMBREL_SIMD_AVX2)
  return reinterpret_cast<IntVec>(_mm256_cvtepi8_epi16(_mm_loadu_si128(static_cast<const __m128i*>(from))));
#elif defined(WHIMBREL_SIMD_NEON)
  return reinterpret_cast<IntVec>(vmovl_s8(vld1_s8(static_cast<const int8_t*>(from))));
#else
  using Words = int16_t __attribute__((vector_size(4 * kLanes)));
  int8_t __attribute__((vector_size(2 * kLanes))) bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return reinterpret_cast<IntVec>(__builtin_convertvector(bytes, Words));
#endif
}

// Stores the first `available` lanes, or all, as T: uint8_t or int16_t. Each lane must fit.
template <typename T>
WHIMBREL_INLINE void store_narrow(T* to, IntVec v, int64_t available) {
#if defined(WHIMBREL_SIMD_AVX2)
  const auto all = reinterpret_cast<__m256i>(v);
  __m128i narrow = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  if constexpr (sizeof(T) == 1) narrow = _mm_packus_epi16(narrow, narrow);
#else
  typedef T Narrow __attribute__((vector_size(kLanes * sizeof(T))));  // NOLINT(modernize-use-using): GCC needs it.
  const Narrow narrow = __builtin_convertvector(v, Narrow);
#endif
  if (available >= kLanes) {
    std::memcpy(to, &narrow, kLanes * sizeof(T));
  } else {
    const auto copy = narrow;  // Keeps the whole vector's path off the stack.
    std::memcpy(to, &copy, static_cast<size_t>(available) * sizeof(T));
  }
}

// Byte or word `index` of each lane.
template <int kBits>
WHIMBREL_INLINE IntVec signed_part(IntVec v, int index) {
  return reinterpret_cast<IntVec>(reinterpret_cast<UintVec>(v) << (32 - kBits * (index + 1))) >> (32 - kBits);
}

WHIMBREL_INLINE IntVec wrapping_add(IntVec a, IntVec b) {
  return reinterpret_cast<IntVec>(reinterpret_cast<UintVec>(a) + reinterpret_cast<UintVec>(b));
}

WHIMBREL_INLINE IntVec wrapping_multiply(IntVec a, IntVec b) {
  return reinterpret_cast<IntVec>(reinterpret_cast<UintVec>(a) * reinterpret_cast<UintVec>(b));
}

alignas(32) inline constexpr int16_t kWordOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// Whether some CPU runs Dot::Bytes in this variant, and whether its kernels have a second form for VNNI.
inline constexpr bool kHasByteDot = kVariant != Variant::Portable || kNeon;
inline constexpr bool kHasVnniForm = kVariant == Variant::Avx2 || kVariant == Variant::Avx512;

// NEON's dot product has no mixed signs, so there the tiles take this off each unsigned byte as they load it.
inline constexpr int32_t kByteShift = kNeon ? 128 : 0;

template <Dot kDot>
WHIMBREL_INLINE IntVec shift_bytes(IntVec staged) {
  return kDot == Dot::Bytes ? staged ^ static_cast<int32_t>(kByteShift * 0x01010101U) : staged;
}

#if defined(WHIMBREL_SIMD_AVX2)
#define WHIMBREL_VNNI(mnemonic) "%{vex%} " mnemonic  // Without the prefix it is the instruction of AVX-512.
#else
#define WHIMBREL_VNNI(mnemonic) mnemonic
#endif

#if defined(__ARM_FEATURE_DOTPROD)
#define WHIMBREL_SDOT "sdot"
#else
#define WHIMBREL_SDOT ".arch armv8.2-a+dotprod\n\tsdot"  // For the assembler alone: the compiler keeps to ARMv8.0.
#endif

// Adds to each lane of `sum` the dot product of that lane's parts: int16 by int16, or uint8 (a) by int8 (b). It wraps.
// On NEON the bytes of a are signed too. On AVX2 without VNNI each two products must add up
// within 16 bits; elsewhere, bytes need `has_dot_products()` whatever `kVnni` says.
// The assembly pins the sums to their registers, as in `accumulate`, and lets one build serve CPUs without VNNI too.
template <Dot kDot, bool kVnni = false>
WHIMBREL_INLINE void accumulate_dot(IntVec& sum, IntVec a, IntVec b) {
#if defined(WHIMBREL_SIMD_AVX2) || defined(WHIMBREL_SIMD_AVX512)
  IntVec pinned = sum;
  if constexpr (kDot == Dot::Bytes && (kVnni || kVariant == Variant::Avx512)) {
    asm volatile(WHIMBREL_VNNI("vpdpbusd %2, %1, %0") : "+v"(pinned) : "v"(a), "v"(b));
  } else if constexpr (kVnni) {
    asm volatile(WHIMBREL_VNNI("vpdpwssd %2, %1, %0") : "+v"(pinned) : "v"(a), "v"(b));
  } else if constexpr (kDot == Dot::Bytes) {
    // The vector of ones is a memory operand, since the tile leaves no register free.
    IntVec products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(pinned), "=&v"(products)
                 : "v"(a), "v"(b), "m"(kWordOnes));
  } else {
    IntVec products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(pinned), "=&v"(products) : "v"(a), "v"(b));
  }
  sum = pinned;
#elif defined(WHIMBREL_SIMD_NEON)
  if constexpr (kDot == Dot::Bytes) {
    IntVec pinned = sum;
    asm volatile(WHIMBREL_SDOT " %0.4s, %1.16b, %2.16b" : "+w"(pinned) : "w"(a), "w"(b));
    sum = pinned;
  } else {
    const int16x8_t x = vreinterpretq_s16_s32(a);
    const int16x8_t y = vreinterpretq_s16_s32(b);
    sum = wrapping_add(sum, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }
#else
  if constexpr (kDot == Dot::Bytes) {
    for (int i = 0; i < 4; ++i) sum = wrapping_add(sum, (a >> (8 * i) & 255) * signed_part<8>(b, i));
  } else {
#if WHIMBREL_SIMD_ONCE && defined(__SSE2__)
    const __m128i products = _mm_madd_epi16(reinterpret_cast<__m128i>(a), reinterpret_cast<__m128i>(b));
    sum = wrapping_add(sum, reinterpret_cast<IntVec>(products));
#else
    for (int i = 0; i < 2; ++i) sum = wrapping_add(sum, signed_part<16>(a, i) * signed_part<16>(b, i));
#endif
  }
#endif
}

// The same for bytes, with one lane of `a` for all of b's: see `accumulate_lane`.
template <int kLane>
WHIMBREL_INLINE void accumulate_dot_lane(IntVec& sum, IntVec a, IntVec b) {
#if defined(WHIMBREL_SIMD_NEON)
  IntVec pinned = sum;
  asm volatile(WHIMBREL_SDOT " %0.4s, %2.16b, %1.4b[%3]" : "+w"(pinned) : "w"(a), "w"(b), "i"(kLane));
  sum = pinned;
#else
  accumulate_dot<Dot::Bytes>(sum, splat_int(a[kLane]), b);
#endif
}

// The same for words and a row of a tile, where all lanes of `a` are equal.
template <int kVectors>
WHIMBREL_INLINE void accumulate_words(IntVec (&sums)[kVectors], IntVec a, const IntVec (&b)[kVectors]) {
#if defined(WHIMBREL_SIMD_NEON)
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    // The rows of a tile share this shuffle. A word operand must lie in one of the first 16 registers.
    const int16x8_t pairs = vreinterpretq_s16_s32(b[v]);
    const int16x8_t halves = __builtin_shufflevector(pairs, pairs, 0, 2, 4, 6, 1, 3, 5, 7);
    IntVec pinned = sums[v];
    asm volatile("smlal %0.4s, %2.4h, %1.h[0]\n\tsmlal2 %0.4s, %2.8h, %1.h[1]" : "+&w"(pinned) : "x"(a), "w"(halves));
    sums[v] = pinned;
  }
  return;
#elif defined(WHIMBREL_SIMD_AVX2)
  // On Zen 3, both products before both sums is a twentieth faster than one after another.
  if constexpr (kVectors == 2) {
    IntVec first = sums[0];
    IntVec second = sums[1];
    IntVec products;
    asm volatile("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
                 : "+v"(first), "+v"(second), "+&v"(a), "=&v"(products)
                 : "v"(b[0]), "v"(b[1]));
    sums[0] = first;
    sums[1] = second;
    return;
  }
#endif
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) accumulate_dot<Dot::Words>(sums[v], a, b[v]);
}

WHIMBREL_SIMD_END
