#include "cpu/convert/convert_kernels.h"

#include "base/vectorize.h"
#include "cpu/convert/number_types.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

using Bytes = int8_t __attribute__((vector_size(kLanes)));

WHIMBREL_INLINE UintVec bits_of(Vec v) { return reinterpret_cast<UintVec>(v); }

WHIMBREL_INLINE Halves to_float16(Vec x) {
#if defined(WHIMBREL_SIMD_AVX512)
  return reinterpret_cast<Halves>(_mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(WHIMBREL_SIMD_AVX2)
  return reinterpret_cast<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  const Vec a = min(splat(65536), abs(x));
  // Adding a half leaves the multiples of 2^-24, rounded, in the low bits.
  const UintVec denormal = bits_of(a + 0.5F) - bits_of(splat(0.5F));
  const UintVec normal = (bits_of(a) - (112U << 23) + 0xFFF + (bits_of(a) >> 13 & 1)) >> 13;
  const UintVec code = a != a ? UintVec{} + 0x7E00 : a < 0x1p-14F ? denormal : normal;
  return __builtin_convertvector(code | (bits_of(x) >> 16 & 0x8000), Halves);
#endif
}

WHIMBREL_INLINE Halves to_bfloat16(Vec x) {
  const UintVec bits = bits_of(x);
  return __builtin_convertvector((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16, Halves);
}

template <class From, class Function>
WHIMBREL_INLINE int64_t each_vector(const void* source, void* target, int64_t count, Function function) {
  const int64_t vectors = count / kLanes;
  for (int64_t i = 0; i < vectors; ++i) {
    From in;
    std::memcpy(&in, static_cast<const char*>(source) + i * sizeof in, sizeof in);
    const auto out = function(in);
    std::memcpy(static_cast<char*>(target) + i * sizeof out, &out, sizeof out);
  }
  return vectors * kLanes;
}

template <class From, class To>
void cast_each(const void* source, void* target, int64_t count) {
  using Stored = std::conditional_t<std::is_same_v<To, bool>, uint8_t, To>;
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i)
    static_cast<Stored*>(target)[i] = convert_number<To>(static_cast<const From*>(source)[i]);
}

}  // namespace

CastSpan cast_span(ElementType from, ElementType to) {
  CastSpan span = nullptr;
  with_number_type(from == ElementType::Bool ? ElementType::UInt8 : from, [&]<class From>() {
    if (to == ElementType::Bool) span = cast_each<From, bool>;
    with_number_type(to, [&]<class To>() {
      // Integers wrap, so the target's sign makes no difference.
      if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
        span = cast_each<From, std::make_unsigned_t<To>>;
      } else {
        span = cast_each<From, To>;
      }
    });
  });
  return span;
}

void round_to_odd(const double* source, float* target, int64_t count) {
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i) {
    const auto nearest = static_cast<float>(source[i]);
    const double excess = __builtin_fabs(nearest) - __builtin_fabs(source[i]);
    const uint32_t truncated = __builtin_bit_cast(uint32_t, nearest) - (excess > 0 ? 1 : 0);
    target[i] = __builtin_bit_cast(float, truncated | (nearest != source[i] ? 1 : 0));
  }
}

int64_t convert_vectors(const void* source, ElementType from, void* target, ElementType to, int64_t count) {
  if (from == ElementType::Float32 && to == ElementType::Float16) {
    return each_vector<Vec>(source, target, count, [](Vec x) { return to_float16(x); });
  }
  if (from == ElementType::Float32 && to == ElementType::BFloat16) {
    return each_vector<Vec>(source, target, count, [](Vec x) { return to_bfloat16(x); });
  }
  if (to != ElementType::Float32) return 0;
  const auto widen = [](Bytes x) { return load_bytes(reinterpret_cast<const uint8_t*>(&x)); };
  switch (from) {
    case ElementType::Float16:
      return each_vector<Halves>(source, target, count, [](Halves x) { return from_float16(x); });
    case ElementType::BFloat16:
      return each_vector<Halves>(source, target, count,
                                 [](Halves x) { return __builtin_convertvector(x, UintVec) << 16; });
    case ElementType::Int32:
      return each_vector<IntVec>(source, target, count, [](IntVec x) { return to_float(x); });
    case ElementType::UInt8:
      return each_vector<Bytes>(source, target, count, [=](Bytes x) { return to_float(widen(x)); });
    case ElementType::Int8:
      return each_vector<Bytes>(source, target, count, [=](Bytes x) { return to_float((widen(x) ^ 128) - 128); });
    case ElementType::Bool:
      return each_vector<Bytes>(source, target, count, [=](Bytes x) { return widen(x) != 0 ? splat(1) : Vec{}; });
    default:
      return 0;
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(convert_vectors, decltype(convert_vectors))
WHIMBREL_SIMD_DECLARE(cast_span, decltype(cast_span))
WHIMBREL_SIMD_DECLARE(round_to_odd, decltype(round_to_odd))

CastSpan cast_span(ElementType from, ElementType to) { return WHIMBREL_SIMD_PICK(cast_span)(from, to); }

void round_to_odd(const double* source, float* target, int64_t count) {
  WHIMBREL_SIMD_PICK(round_to_odd)(source, target, count);
}

int64_t convert_vectors(const void* source, ElementType from, void* target, ElementType to, int64_t count) {
  return WHIMBREL_SIMD_PICK(convert_vectors)(source, from, target, to, count);
}

}  // namespace whimbrel::cpu
#endif
