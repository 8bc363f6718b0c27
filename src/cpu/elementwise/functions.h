// More elementary functions on vectors, beside those of simd/math.h. Their polynomials are Taylor series.
#pragma once

#include <cmath>

#include "cpu/elementwise/binary.h"
#include "cpu/elementwise/unary.h"
#include "cpu/simd/math.h"
#include "cpu/simd/sums.h"

WHIMBREL_SIMD_BEGIN

// On the calling thread. `out` may be `in`.
void apply_unary(const Unary& function, const float* in, float* out, int64_t count);

// For the operations up to PRelu.
template <BinaryOp kOp>
WHIMBREL_INLINE Vec arithmetic_of(Vec a, Vec b) {
  if constexpr (kOp == BinaryOp::Add) return a + b;
  if constexpr (kOp == BinaryOp::Sub) return a - b;
  if constexpr (kOp == BinaryOp::Mul) return a * b;
  if constexpr (kOp == BinaryOp::Div) return a / b;
  if constexpr (kOp == BinaryOp::Min) return min_or_nan(a, b);
  if constexpr (kOp == BinaryOp::Max) return max_or_nan(a, b);
  return a < 0 ? a * b : a;
}

// To the nearest integer, with ties to the even one.
WHIMBREL_INLINE Vec round(Vec x) {
  constexpr float kNoFraction = 8388608;
  const Vec a = abs(x);
  return a < kNoFraction ? copy_sign(a + kNoFraction - kNoFraction, x) : x;
}

WHIMBREL_INLINE Vec floor(Vec x) {
  const Vec nearest = round(x);
  return nearest > x ? nearest - 1 : nearest;
}

WHIMBREL_INLINE Vec log(Vec x) {
  const IntVec denormal = x < std::numeric_limits<float>::min();
  const IntVec bits = as_int(abs(denormal ? x * 8388608.0F : x));
  // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const IntVec shift = (bits - 0x3F3504F3) & ~0x7FFFFF;
  const Vec n = to_float((shift >> 23) - (denormal & 23));
  const Vec f = as_float(bits - shift) - 1;
  // log(1 + f) = 2 atanh(s), and 2s = f - sf.
  const Vec s = f / (f + 2);
  const Vec square = s * s;
  const Vec series = square * polynomial(square, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  const Vec result = fma(n, splat(0.693359375F), fma(n, splat(-2.12194440e-4F), fma(s, series - f, f)));
  const Vec outside = x == 0 ? splat(-kInfinity) : splat(std::numeric_limits<float>::quiet_NaN());
  return x > 0 ? (x < kInfinity ? result : x) : outside;
}

WHIMBREL_INLINE Vec expm1(Vec x) {
  const Vec series = polynomial(x, 1.0F / 40320, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F);
  return abs(x) < 0.5F ? fma(x * x, series, x) : exp(x) - 1;
}

// log(1 + x) for a finite x > -1. The last term restores what rounding the sum loses of a small x.
WHIMBREL_INLINE Vec log1p(Vec x) {
  const Vec sum = x + 1;
  return log(sum) + (x - (sum - 1)) / sum;
}

WHIMBREL_INLINE Vec softplus(Vec x) { return relu(x) + log1p(exp_bounded(-abs(x))); }

// x tanh(softplus(x)), where the tanh is n / (n + 2) for n = e^x (e^x + 2).
WHIMBREL_INLINE Vec mish(Vec x) {
  const Vec e = exp_bounded(min(splat(20), x));
  const Vec n = e * (e + 2);
  return x * (n / (n + 2));
}

inline constexpr float kHalfPi = 1.57079637F;

// For x in [0, 1/2], given with its square.
WHIMBREL_INLINE Vec asin_of_small(Vec x, Vec square) {
  const Vec series = polynomial(square, 12155.0F / 1245184, 6435.0F / 557056, 143.0F / 10240, 231.0F / 13312,
                                63.0F / 2816, 35.0F / 1152, 5.0F / 112, 3.0F / 40, 1.0F / 6);
  return fma(x * square, series, x);
}

// asin(a) up to 1/2, and beyond that acos(a) / 2, which is asin(sqrt((1 - a) / 2)).
WHIMBREL_INLINE Vec reduced_asin(Vec a) {
  const Vec square = a > 0.5F ? (1 - a) * 0.5F : a * a;
  return asin_of_small(a > 0.5F ? sqrt(square) : a, square);
}

WHIMBREL_INLINE Vec asin(Vec x) {
  const Vec angle = reduced_asin(abs(x));
  return copy_sign(abs(x) > 0.5F ? kHalfPi - 2 * angle : angle, x);
}

WHIMBREL_INLINE Vec acos(Vec x) {
  const Vec angle = reduced_asin(abs(x));
  return x > 0.5F ? 2 * angle : x < -0.5F ? 2 * (kHalfPi - angle) : kHalfPi - copy_sign(angle, x);
}

// The angle is measured from the nearest of 0, pi/4 and pi/2, which leaves a tangent of at most sqrt(2) - 1.
WHIMBREL_INLINE Vec atan(Vec x) {
  const Vec a = abs(x);
  const IntVec is_small = a < 0.41421356F;
  const IntVec is_large = a > 2.41421356F;
  const Vec t = (is_small ? a : is_large ? splat(-1) : a - 1) / (is_small ? splat(1) : is_large ? a : a + 1);
  const Vec series =
      polynomial(t * t, 1.0F / 17, -1.0F / 15, 1.0F / 13, -1.0F / 11, 1.0F / 9, -1.0F / 7, 1.0F / 5, -1.0F / 3);
  return copy_sign((is_small ? Vec{} : is_large ? splat(kHalfPi) : splat(kHalfPi / 2)) + fma(t * t * t, series, t), x);
}

// sin(r + quadrant pi/2) for r in [-pi/4, pi/4].
WHIMBREL_INLINE Vec sine_in_quadrant(Vec r, IntVec quadrant) {
  const Vec square = r * r;
  const Vec sine = r * polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  const Vec cosine = polynomial(square, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const UintVec sign = reinterpret_cast<UintVec>(quadrant & 2) << 30;
  return as_float(as_int((quadrant & 1) != 0 ? cosine : sine) ^ reinterpret_cast<IntVec>(sign));
}

// The same as `sine`, reduced in double precision, or for the very largest arguments by the C library.
__attribute__((noinline)) inline Vec sine_of_large(Vec x, int quarter_turns) {
  using Doubles = double __attribute__((vector_size(kLanes * sizeof(double))));
  constexpr double kRounder = 6755399441055744.0;
  // Below this the number of quadrants has 29 bits, so its product with a float is exact.
  const IntVec moderate = abs(x) < 8e8F;
  const Doubles wide = __builtin_convertvector(moderate ? x : Vec{}, Doubles);
  const Doubles n = wide * 0.63661977236758134 + kRounder - kRounder;
  const Doubles r = wide - n * 1.57079637050628662109375 - n * -4.3711390001862428e-8;
  Vec y = sine_in_quadrant(__builtin_convertvector(r, Vec), __builtin_convertvector(n, IntVec) + quarter_turns);
  if (!any(~moderate)) return y;
  for (int lane = 0; lane < kLanes; ++lane) {
    const double angle = x[lane];
    if (moderate[lane] == 0) y[lane] = static_cast<float>(quarter_turns == 0 ? std::sin(angle) : std::cos(angle));
  }
  return y;
}

// Reduction in single precision needs a multiply-add that rounds once, and an angle up to this size.
inline constexpr bool kReducesInFloat = kVariant == Variant::Avx2 || kVariant == Variant::Avx512;
inline constexpr float kLargestShortAngle = 1e5F;

// sin(x + quarter_turns pi/2) for 0 or 1 quarter turns, and any x.
WHIMBREL_INLINE Vec sine(Vec x, int quarter_turns) {
  if (!kReducesInFloat || any(abs(x) > kLargestShortAngle)) return sine_of_large(x, quarter_turns);
  constexpr float kRounder = 12582912;
  const Vec rounded = fma(x, splat(0.636619772F), splat(kRounder));
  const Vec n = rounded - kRounder;
  const Vec r = fma(n, splat(1.71512451e-15F), fma(n, splat(4.37113883e-8F), fma(n, splat(-1.57079637F), x)));
  return sine_in_quadrant(r, (as_int(rounded) & 3) + quarter_turns);
}

WHIMBREL_INLINE Vec sin(Vec x) { return sine(x, 0); }
WHIMBREL_INLINE Vec cos(Vec x) { return sine(x, 1); }

// sin(x)^2 for an angle that can be reduced in single precision. Its period is pi, so it needs no quadrants.
template <typename V>
WHIMBREL_INLINE V sine_squared_of_short(const V& x) {
  constexpr float kRounder = 12582912;
  const V n = fma(x, splat(0.318309886F), splat(kRounder)) - kRounder;
  const V r = fma(n, splat(8.74227766e-8F), fma(n, splat(-3.14159274F), x));
  const V sine = r * polynomial(r * r, -1.0F / 39916800, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F);
  return sine * sine;
}

WHIMBREL_SIMD_END
