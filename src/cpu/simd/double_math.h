// Elementary functions of one double, good to a few units in the last place. They have no branches and call nothing,
// so a loop over them can be vectorised. A NaN stays NaN, and an infinity gives the function's limit.
#pragma once

#include <cstdint>
#include <limits>

#include "cpu/simd/target.h"

WHIMBREL_SIMD_BEGIN
namespace doubles {

// Adding this rounds a small number to an integer, and leaves that in the low bits.
inline constexpr double kRounder = 0x1.8p52;
// ln 2 in two parts. The first is short, so its product with an exponent is exact.
inline constexpr double kLn2High = 0x1.62e42feep-1;
inline constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

WHIMBREL_INLINE uint64_t bits_of(double x) { return __builtin_bit_cast(uint64_t, x); }
WHIMBREL_INLINE double from_bits(uint64_t bits) { return __builtin_bit_cast(double, bits); }
WHIMBREL_INLINE double clip(double x, double low, double high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// Horner's rule; the coefficient of the highest power comes first.
template <class... Rest>
WHIMBREL_INLINE double polynomial(double x, double sum, Rest... rest) {
  ((sum = sum * x + rest), ...);
  return sum;
}

// For an integer n in [-1022, 1023].
WHIMBREL_INLINE double power_of_two(double n) { return from_bits((bits_of(n + kRounder) + 1023) << 52); }

WHIMBREL_INLINE double nearest_exponent(double x) { return x * 0x1.71547652b82fep0 + kRounder - kRounder; }

// e^(x - n ln 2) - 1, by its Taylor series. The even and odd terms are two chains, which halves the latency.
WHIMBREL_INLINE double expm1_of_remainder(double x, double n) {
  const double r = x - n * kLn2High - n * kLn2Low;
  const double square = r * r;
  const double even = polynomial(square, 1.0 / 479001600, 1.0 / 3628800, 1.0 / 40320, 1.0 / 720, 1.0 / 24, 1.0 / 2);
  const double odd = polynomial(square, 1.0 / 6227020800, 1.0 / 39916800, 1.0 / 362880, 1.0 / 5040, 1.0 / 120, 1.0 / 6);
  return r + square * (even + r * odd);
}

WHIMBREL_INLINE double exp(double x) {
  x = clip(x, -746, 710);
  const double n = nearest_exponent(x);
  // Scaling in two halves reaches both the denormal numbers and infinity.
  const double half = n / 2 + kRounder - kRounder;
  return (1 + expm1_of_remainder(x, n)) * power_of_two(half) * power_of_two(n - half);
}

WHIMBREL_INLINE double tanh(double x) {
  const double twice = clip(2 * __builtin_fabs(x), 0, 40);
  const double n = nearest_exponent(twice);
  const double expm1 = power_of_two(n) * expm1_of_remainder(twice, n) + (power_of_two(n) - 1);
  return __builtin_copysign(expm1 / (expm1 + 2), x);
}

WHIMBREL_INLINE double log(double x) {
  using Limits = std::numeric_limits<double>;
  constexpr uint64_t kOne = uint64_t{1023} << 52;
  constexpr uint64_t kRootOfHalf = 0x3FE6A09E667F3BCD;
  const bool is_denormal = x < Limits::min();
  const uint64_t bits = bits_of(x * (is_denormal ? 0x1p52 : 1));
  // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const uint64_t exponent_field = (bits + kOne - kRootOfHalf) >> 52;
  const double n = from_bits(bits_of(0x1p52) | exponent_field) - (is_denormal ? 0x1p52 + 1075 : 0x1p52 + 1023);
  const double f = from_bits(bits + kOne - (exponent_field << 52)) - 1;
  // log(1 + f) = 2 atanh(s), and 2s = f - sf.
  const double s = f / (f + 2);
  const double series =
      s * s *
      polynomial(s * s, 2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3);
  const double result = n * kLn2High + (f + (s * (series - f) + n * kLn2Low));
  const double outside = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
  const double inside = x < Limits::infinity() ? result : x;
  return x > 0 ? inside : outside;
}

}  // namespace doubles
WHIMBREL_SIMD_END
