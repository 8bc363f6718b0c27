// Elementary functions on vectors, good to a few units in the last place. A NaN stays NaN, and an infinity gives the
// function's limit. The polynomials are minimax fits on the intervals that the comments name.
// A template parameter V is `Vec` or `Lockstep`.
#pragma once

#include "cpu/simd/lockstep.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

// Horner's rule; the coefficient of the highest power comes first.
template <typename V, typename... Rest>
WHIMBREL_INLINE V polynomial(const V& x, float highest, float next, Rest... rest) {
  V sum = fma(x, splat(highest), splat(next));
  ((sum = fma(sum, x, splat(rest))), ...);
  return sum;
}

inline constexpr float kLog2E = 1.44269504F;

// Adding this rounds a small number to an integer n and leaves n + 127, the exponent field of 2^n, in the low bits.
inline constexpr float kExponentRounder = 12582912.0F + 127;

// 2^n from n + kExponentRounder, for n in [-126, 127]; n = -127 gives 0.
template <typename V>
WHIMBREL_INLINE V power_of_two(const V& rounded) {
  return steps([](Vec v) { return reinterpret_cast<Vec>(reinterpret_cast<UintVec>(v) << 23); }, rounded);
}

// 2^r for r in [-1/2, 1/2].
template <typename V>
WHIMBREL_INLINE V exp2_of_remainder(V r) {
  return polynomial(r, 0.00132647494F, 0.00967152044F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F);
}

// 2^x for x in [-126, 127].
template <typename V>
WHIMBREL_INLINE V exp2_in_range(V x) {
#if defined(WHIMBREL_SIMD_AVX512)
  const V r = steps([](Vec v) -> Vec { return _mm512_reduce_ps(v, _MM_FROUND_NO_EXC); }, x);
  return steps([](Vec power, Vec n) -> Vec { return _mm512_maskz_scalef_ps(0xFFFF, power, n); }, exp2_of_remainder(r),
               x - r);
#else
  const V rounded = x + kExponentRounder;
  return exp2_of_remainder(x - (rounded - kExponentRounder)) * power_of_two(rounded);
#endif
}

// 2^x for x <= 127, in a kernel that flushes denormal numbers.
template <typename V>
WHIMBREL_INLINE V exp2_bounded(V x) {
  return exp2_in_range(kVariant == Variant::Avx512 ? x : max(splat(-127), x));
}

// e^(x - n ln 2) for the integer n nearest to x / ln 2. The first part of ln 2 is short, so its product is exact.
template <typename V>
WHIMBREL_INLINE V exp_of_remainder(V x, V n) {
  const V r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), x));
  return polynomial(r, 0.00829029735F, 0.0418981314F, 0.166676372F, 0.499991477F, 0.999999702F, 1.0F);
}

// e^x for x <= 88, as in a softmax: cheaper than `exp`. Results below the smallest normal number are 0.
template <typename V>
WHIMBREL_INLINE V exp_bounded(V x) {
  x = max(splat(-88), x);
  const V rounded = fma(x, splat(kLog2E), splat(kExponentRounder));
  return exp_of_remainder(x, rounded - kExponentRounder) * power_of_two(rounded);
}

WHIMBREL_INLINE Vec exp(Vec x) {
  x = clamp(x, splat(-105), splat(89));
  const Vec n = fma(x, splat(kLog2E), splat(kExponentRounder)) - kExponentRounder;
  // Scaling in two halves reaches both the denormal numbers and infinity.
  const Vec half = fma(n, splat(0.5F), splat(kExponentRounder));
  const Vec rest = n - (half - kExponentRounder) + kExponentRounder;
  return exp_of_remainder(x, n) * power_of_two(half) * power_of_two(rest);
}

template <typename V>
WHIMBREL_INLINE V sigmoid(V x) {
  const V e = exp_bounded(steps([](Vec v) { return as_float(as_int(v) | INT32_MIN); }, x));  // Of -|x|.
  return steps([](Vec v, Vec small) { return (v < 0 ? small : splat(1)) / (small + 1); }, x, e);
}

WHIMBREL_INLINE Vec tanh(Vec x) {
  const Vec a = abs(x);
  const Vec square = x * x;
  const Vec series = polynomial(square, -0.00570490863F, 0.0206390209F, -0.0537396967F, 0.133314416F, -0.333332807F);
  const Vec e = exp_bounded(a * -2);
  return copy_sign(a < 0.625F ? fma(series * square, a, a) : (1 - e) / (1 + e), x);
}

WHIMBREL_INLINE Vec erf(Vec x) {
  const Vec a = min(splat(4), abs(x));
  const Vec near = a * polynomial(a * a, 7.85377561e-05F, -0.000801016926F, 0.00518832495F, -0.026853811F, 0.112835854F,
                                  -0.37612626F, 1.12837911F);
  // log2(erfc(a)) on [1, 4].
  const Vec tail =
      polynomial(a, -0.00165973895F, 0.021320574F, -0.127872899F, -0.944226682F, -1.61212397F, -0.00385415717F);
  return copy_sign(a < 1 ? near : 1 - exp2_in_range(tail), x);
}

WHIMBREL_INLINE Vec relu(Vec x) { return max(Vec{}, x); }

// x Phi(x) = relu(x) - |x| Phi(-|x|), and log2 Phi(-a) is smooth enough on [0, 10] for one short polynomial.
template <typename V>
WHIMBREL_INLINE V gelu(V x) {
  const V a = steps([](Vec v) { return min(splat(10), abs(v)); }, x);
  const V tail = polynomial(a, 2.65736198e-05F, -0.000711013796F, 0.0078856796F, -0.0531052202F, -0.459001839F,
                            -1.1511277F, -1.0F);
  return steps([](Vec v, Vec size, Vec phi) { return fma(-size, phi, relu(v)); }, x, a, exp2_in_range(tail));
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
template <typename V>
WHIMBREL_INLINE V gelu_tanh(V x) {
  return x * sigmoid(x * fma(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

WHIMBREL_INLINE Vec hard_sigmoid(Vec x, Vec alpha, Vec beta) { return clamp(fma(x, alpha, beta), Vec{}, splat(1)); }

WHIMBREL_SIMD_END
