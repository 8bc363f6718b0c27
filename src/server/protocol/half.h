#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "whimbrel/element_type.h"

namespace whimbrel::server {

/// Converts between JSON's numbers and Float16 or BFloat16.
class Half {
 public:
  static bool holds(ElementType type) { return type == ElementType::Float16 || type == ElementType::BFloat16; }

  explicit Half(ElementType type)
      : fraction_bits_(type == ElementType::Float16 ? 10 : 7),
        least_exponent_(type == ElementType::Float16 ? -14 : -126),
        infinity_(0x7fff >> fraction_bits_ << fraction_bits_) {}

  /// Rounds to the nearest, and ties to even.
  uint16_t encode(double number) const {
    if (std::isnan(number)) return 0x7fff;
    double magnitude = infinity_;
    if (std::isfinite(number)) {
      const int exponent = number == 0 ? least_exponent_ : std::max(std::ilogb(number), least_exponent_);
      // The leading bit carries into the exponent.
      magnitude = std::nearbyint(std::ldexp(std::abs(number), fraction_bits_ - exponent)) +
                  ((exponent - least_exponent_) << fraction_bits_);
    }
    return (std::signbit(number) ? 0x8000 : 0) | std::min(static_cast<int>(magnitude), infinity_);
  }

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    if (magnitude > infinity_) return NAN;
    const int shift = std::max((magnitude >> fraction_bits_) - 1, 0);
    const double number = magnitude == infinity_ ? INFINITY
                                                 : std::ldexp(magnitude - (shift << fraction_bits_),
                                                              shift + least_exponent_ - fraction_bits_);
    return bits == magnitude ? number : -number;
  }

 private:
  int fraction_bits_;
  int least_exponent_;
  int infinity_;
};

}  // namespace whimbrel::server
