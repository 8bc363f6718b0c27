#include "cpu/int8/codes.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "cpu/int8/code_writer.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Calls body(index, available) for each vector. For the whole ones the compiler knows `available`.
template <typename Body>
WHIMBREL_INLINE void for_vectors(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

// Calls body(encode), where encode(values) gives their unsigned codes plus `shift`.
template <typename Body>
WHIMBREL_INLINE void with_encoder(CodeFormat format, int32_t shift, Body body) {
  const int32_t zero = format.unsigned_zero();
  const Vec low = splat(static_cast<float>(-zero));
  const Vec high = splat(static_cast<float>(255 - zero));
  const Vec scale = splat(format.scale);
  if ((kVariant == Variant::Avx2 || kVariant == Variant::Avx512) && format.scale > 1e-25F && format.scale < 1e25F) {
    // A product with the reciprocal, corrected by its exact remainder, rounds as the quotient does and is much cheaper.
    const Vec reciprocal = 1 / scale;
    return body([ =, low = low * scale, high = high * scale ](Vec x) __attribute__((always_inline)) {
      x = min(max(x, low), high);
      const Vec estimate = x * reciprocal;
      return round_to_int(fma(fma(-estimate, scale, x), reciprocal, estimate), zero + shift);
    });
  }
  body([=](Vec x)
           __attribute__((always_inline)) { return round_to_int(min(max(x / scale, low), high), zero + shift); });
}

WHIMBREL_INLINE IntVec load_centred(const void* codes, int64_t index, int64_t available, CodeFormat format) {
  const IntVec bytes = load_bytes_up_to(static_cast<const uint8_t*>(codes) + index, available);
  return (bytes ^ format.flip()) - format.unsigned_zero();
}

WHIMBREL_INLINE Vec decode(const void* codes, int64_t index, int64_t available, CodeFormat format) {
  return to_float(load_centred(codes, index, available, format)) * format.scale;
}

// code * factor + rest, rounded once on every CPU: later layers multiply a code that a second rounding has moved.
WHIMBREL_INLINE Vec scale_and_add(Vec code, float factor, Vec rest) {
  if constexpr (kVariant == Variant::Avx2 || kVariant == Variant::Avx512 || kNeon)
    return fma(code, splat(factor), rest);
  using Doubles = double __attribute__((vector_size(kLanes * sizeof(double))));
  return __builtin_convertvector(
      __builtin_convertvector(code, Doubles) * double{factor} + __builtin_convertvector(rest, Doubles), Vec);
}

// Stores the codes of value(index, available).
template <typename Value>
WHIMBREL_INLINE void encode_all(void* codes, int64_t count, CodeFormat format, Value value) {
  with_encoder(
      format, 0, [=](auto encode) __attribute__((always_inline)) {
        for_vectors(
            count, [=](int64_t i, int64_t available) __attribute__((always_inline)) {
              store_narrow(static_cast<uint8_t*>(codes) + i, encode(value(i, available)) ^ format.flip(), available);
            });
      });
}

}  // namespace

Range range_span(const float* values, int64_t count) {
  constexpr int kChains = 4;
  Vec low[kChains] = {};
  Vec high[kChains] = {};
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    WHIMBREL_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      const Vec x = load(values + i + chain * kLanes);
      low[chain] = min(x, low[chain]);
      high[chain] = max(x, high[chain]);
    }
  }
  Vec lowest = min(min(low[0], low[1]), min(low[2], low[3]));
  Vec highest = max(max(high[0], high[1]), max(high[2], high[3]));
  for (; i < count; i += kLanes) {
    const Vec x = load_up_to(values + i, count - i);
    lowest = min(x, lowest);
    highest = max(x, highest);
  }
  return {reduce_min(lowest), reduce_max(highest)};
}

// As integers, the bits of positive floats are in order when signed, and those of negative ones when unsigned.
Range range_or_nan_span(const float* values, int64_t count) {
  IntVec positive{};
  UintVec negative = UintVec{} + 0x80000000U;
  for_vectors(
      count, [&](int64_t i, int64_t available) __attribute__((always_inline)) {
        const IntVec bits = as_int(load_up_to(values + i, available));
        positive = bits > positive ? bits : positive;
        negative = reinterpret_cast<UintVec>(bits) > negative ? reinterpret_cast<UintVec>(bits) : negative;
      });
  const auto furthest = [](Vec a, Vec b) { return as_int(a) > as_int(b) ? a : b; };
  return {fold_lanes(reinterpret_cast<Vec>(negative), furthest)[0], fold_lanes(as_float(positive), furthest)[0]};
}

void quantize_span(const float* values, void* codes, int64_t count, CodeFormat format) {
  encode_all(codes, count, format, [=](int64_t i, int64_t available) { return load_up_to(values + i, available); });
}

void dequantize_span(const void* codes, float* values, int64_t count, CodeFormat format) {
  for_vectors(
      count, [=](int64_t i, int64_t available) __attribute__((always_inline)) {
        store_up_to(values + i, decode(codes, i, available, format), available);
      });
}

void combine_span(const CodeArithmetic& arithmetic, const void* a, const void* b, void* out, int64_t count) {
  const CodeArithmetic how = arithmetic;
  const float a_factor = how.a.scale / how.out.scale;
  const float b_factor = how.b.scale / how.out.scale;
  if (!how.multiplies && how.out.scale > 0 && std::abs(a_factor) + std::abs(b_factor) < 1024) {
    // In units of the output's codes, a sum is two multiply-adds.
    const auto zero = static_cast<float>(how.out.unsigned_zero());
    const CodeWriter writer(how.out, std::clamp(how.low / how.out.scale, -zero, 255 - zero),
                            std::clamp(how.high / how.out.scale, -zero, 255 - zero));
    const Vec offset = splat(-a_factor * static_cast<float>(how.a.unsigned_zero()) -
                             b_factor * static_cast<float>(how.b.unsigned_zero()));
    const auto add = [=](bool flips) __attribute__((always_inline)) {
      writer.write_all(
          static_cast<uint8_t*>(out), count, [=](int64_t i, int64_t available) __attribute__((always_inline)) {
            const auto read = [=](const void* codes, CodeFormat format) __attribute__((always_inline)) {
              return to_float(load_bytes_up_to(static_cast<const uint8_t*>(codes) + i, available) ^
                              (flips ? format.flip() : 0));
            };
            return scale_and_add(read(a, how.a), a_factor, scale_and_add(read(b, how.b), b_factor, offset));
          });
    };
    return how.a.is_signed || how.b.is_signed ? add(true) : add(false);
  }
  encode_all(
      out, count, how.out, [=](int64_t i, int64_t available) __attribute__((always_inline)) {
        const Vec x = decode(a, i, available, how.a);
        const Vec y = decode(b, i, available, how.b);
        return clamp(how.multiplies ? x * y : x + y, splat(how.low), splat(how.high));
      });
}

void look_up_span(const uint8_t* table, const uint8_t* in, uint8_t* out, int64_t count) {
  int64_t i = 0;
#if defined(WHIMBREL_SIMD_AVX2) || defined(WHIMBREL_SIMD_AVX512)
  // A byte shuffle looks up 16 entries, and gives 0 for an index with its top bit set. The saturating sum sets that bit
  // for every code of another row of the table.
  for (; i + 32 <= count; i += 32) {
    __m256i codes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(in + i));
    __m256i found = _mm256_setzero_si256();
    WHIMBREL_UNROLL
    for (int64_t row = 0; row < 16; ++row) {
      const __m256i entries =
          _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table + 16 * row)));
      found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(codes, _mm256_set1_epi8(0x70)));
      codes = _mm256_sub_epi8(codes, _mm256_set1_epi8(16));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), found);
  }
#endif
  for (; i < count; ++i) out[i] = table[in[i]];
}

void stage_span(const void* source, bool from_floats, CodeFormat format, Dot dot, void* target, int64_t count) {
  const auto* floats = static_cast<const float*>(source);
  const auto* __restrict codes = static_cast<const uint8_t*>(source);
  const auto flip = static_cast<uint8_t>(format.flip());
  const auto flips = static_cast<int32_t>(flip * 0x01010101U);
  const auto zero = static_cast<int16_t>(format.unsigned_zero());
  if (dot == Dot::Bytes) {
    auto* __restrict bytes = static_cast<uint8_t*>(target);
    if (from_floats) return quantize_span(floats, bytes, count, {format.scale, zero});
    int64_t i = 0;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) store_ints(bytes + i, load_ints(codes + i) ^ flips);
    for (; i < count; ++i) bytes[i] = codes[i] ^ flip;
    return;
  }
  auto* __restrict words = static_cast<int16_t*>(target);
  if (!from_floats) {
    using Words = int16_t __attribute__((vector_size(sizeof(IntVec))));
    int64_t i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      const Words wide = reinterpret_cast<Words>((load_byte_pairs(codes + i) ^ flips) & 0x00FF00FF) - zero;
      std::memcpy(words + i, &wide, sizeof wide);
    }
    for (; i < count; ++i) words[i] = static_cast<int16_t>((codes[i] ^ flip) - zero);
    return;
  }
  with_encoder(
      format, -zero, [=](auto encode) __attribute__((always_inline)) {
        for_vectors(
            count, [=](int64_t i, int64_t available) __attribute__((always_inline)) {
              store_narrow(words + i, encode(load_up_to(floats + i, available)), available);
            });
      });
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(range_span, decltype(find_range))
WHIMBREL_SIMD_DECLARE(range_or_nan_span, decltype(find_range_or_nan))
WHIMBREL_SIMD_DECLARE(quantize_span, decltype(quantize))
WHIMBREL_SIMD_DECLARE(dequantize_span, decltype(dequantize))
WHIMBREL_SIMD_DECLARE(combine_span, decltype(combine_codes))
WHIMBREL_SIMD_DECLARE(look_up_span, decltype(look_up_codes))
WHIMBREL_SIMD_DECLARE(stage_span, decltype(stage_activations))

Range find_range(const float* values, int64_t count) { return WHIMBREL_SIMD_PICK(range_span)(values, count); }

Range find_range_or_nan(const float* values, int64_t count) {
  return WHIMBREL_SIMD_PICK(range_or_nan_span)(values, count);
}

CodeFormat format_of_range(Range range) {
  const float scale = (range.high - range.low) / 255;
  if (!std::isfinite(scale)) {
    fail(ErrorCode::InvalidArgument, "values from {} to {} cannot be quantized: the range must be finite", range.low,
         range.high);
  }
  if (scale == 0) return {};
  return {scale, static_cast<int32_t>(std::nearbyint(std::clamp(-range.low / scale, 0.0F, 255.0F)))};
}

void quantize(const float* values, void* codes, int64_t count, CodeFormat format) {
  WHIMBREL_SIMD_PICK(quantize_span)(values, codes, count, format);
}

float quantize_symmetrically(const float* values, void* codes, int64_t count) {
  const Range range = find_range_or_nan(values, count);
  const float scale = std::max(-range.low, range.high) / 127 + 0 * (range.low + range.high);
  quantize(values, codes, count, {.scale = std::isnormal(scale) ? scale : 1, .is_signed = true});
  return scale;
}

void dequantize(const void* codes, float* values, int64_t count, CodeFormat format) {
  WHIMBREL_SIMD_PICK(dequantize_span)(codes, values, count, format);
}

void combine_codes(const CodeArithmetic& arithmetic, const void* a, const void* b, void* out, int64_t count) {
  WHIMBREL_SIMD_PICK(combine_span)(arithmetic, a, b, out, count);
}

void look_up_codes(const uint8_t* table, const uint8_t* in, uint8_t* out, int64_t count) {
  WHIMBREL_SIMD_PICK(look_up_span)(table, in, out, count);
}

void stage_activations(const void* source, bool from_floats, CodeFormat format, Dot dot, void* target, int64_t count) {
  WHIMBREL_SIMD_PICK(stage_span)(source, from_floats, format, dot, target, count);
}

}  // namespace whimbrel::cpu
#endif
