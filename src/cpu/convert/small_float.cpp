#include "cpu/convert/small_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"

namespace whimbrel::cpu {
namespace {

// What the codes beyond the largest number mean.
enum class Specials {
  InfinityThenNan,
  Nan,
  NanForNegativeZero,
  None,
};

struct Format {
  int bits;
  int mantissa_bits;
  int bias;
  uint32_t largest;
  Specials specials;

  uint32_t sign_bit() const { return 1U << (bits - 1); }
};

Format format_of(ElementType type) {
  switch (type) {
    case ElementType::Float16:
      return {16, 10, 15, 0x7BFF, Specials::InfinityThenNan};
    case ElementType::BFloat16:
      return {16, 7, 127, 0x7F7F, Specials::InfinityThenNan};
    case ElementType::Float8E4M3FN:
      return {8, 3, 7, 0x7E, Specials::Nan};
    case ElementType::Float8E4M3FNUZ:
      return {8, 3, 8, 0x7F, Specials::NanForNegativeZero};
    case ElementType::Float8E5M2:
      return {8, 2, 15, 0x7B, Specials::InfinityThenNan};
    case ElementType::Float8E5M2FNUZ:
      return {8, 2, 16, 0x7F, Specials::NanForNegativeZero};
    case ElementType::Float6E2M3:
      return {6, 3, 1, 0x1F, Specials::None};
    case ElementType::Float6E3M2:
      return {6, 2, 3, 0x1F, Specials::None};
    case ElementType::Float4E2M1:
      return {4, 1, 1, 0x7, Specials::None};
    default:
      fail(ErrorCode::UnsupportedOperator, "type {} is not supported", type);
  }
}

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// float8_e8m0 is an exponent alone.
constexpr int kExponentBias = 127;
constexpr uint32_t kExponentNan = 255;

uint32_t encode_exponent(double value, Rounding rounding) {
  if (std::isnan(value)) return kExponentNan;
  value = std::abs(value);
  if (value < std::ldexp(1, -kExponentBias)) return rounding.saturate ? 0 : kExponentNan;
  if (value > std::ldexp(1, kExponentBias)) return rounding.saturate ? kExponentNan - 1 : kExponentNan;
  const int exponent = std::ilogb(value);
  const double significand = std::ldexp(value, -exponent);
  const bool up = rounding.direction == Rounding::Direction::Up
                      ? significand > 1
                      : rounding.direction == Rounding::Direction::Nearest && significand >= 1.5;
  return exponent + kExponentBias + (up ? 1 : 0);
}

}  // namespace

double decode_small_float(ElementType type, uint32_t code) {
  if (type == ElementType::Float8E8M0) {
    return code == kExponentNan ? kNan : std::ldexp(1, static_cast<int>(code) - kExponentBias);
  }
  const Format format = format_of(type);
  if (format.specials == Specials::NanForNegativeZero && code == format.sign_bit()) return kNan;
  const double sign = (code & format.sign_bit()) != 0 ? -1 : 1;
  code &= format.sign_bit() - 1;
  if (code > format.largest) {
    const bool infinite = format.specials == Specials::InfinityThenNan && code == format.largest + 1;
    return std::copysign(infinite ? std::numeric_limits<double>::infinity() : kNan, sign);
  }
  // Denormal numbers share the scale of exponent 1, without its leading bit.
  const int exponent = std::max(static_cast<int>(code >> format.mantissa_bits), 1);
  const uint32_t significand = code - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(significand, exponent - format.bias - format.mantissa_bits);
}

uint32_t encode_small_float(ElementType type, double value, Rounding rounding) {
  if (type == ElementType::Float8E8M0) return encode_exponent(value, rounding);
  const Format format = format_of(type);
  const uint32_t sign = std::signbit(value) ? format.sign_bit() : 0;
  // For NanForNegativeZero the code after the largest is the sign bit, which is its NaN.
  const uint32_t overflow = sign | (format.largest + 1);
  if (std::isnan(value)) {
    if (format.specials == Specials::None) return sign ^ format.sign_bit();
    return format.specials == Specials::InfinityThenNan ? overflow | 1U << (format.mantissa_bits - 1) : overflow;
  }
  const double magnitude = std::min(std::abs(value), 1e40);
  const int exponent = magnitude == 0 ? 1 : std::max(std::ilogb(magnitude) + format.bias, 1);
  const double significand = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits + format.bias - exponent));
  const uint32_t code = ((exponent - 1) << format.mantissa_bits) + static_cast<uint32_t>(significand);
  if (code > format.largest) {
    const bool saturates = format.specials == Specials::None || (format.bits == 8 && rounding.saturate);
    return saturates ? sign | format.largest : overflow;
  }
  return code == 0 && format.specials == Specials::NanForNegativeZero ? 0 : sign | code;
}

}  // namespace whimbrel::cpu
