#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

// Calls body.operator()<T>() if `type` is one of C++'s integer or floating-point types, and says whether it is.
template <class Body>
bool with_number_type(ElementType type, const Body& body) {
  const auto among = [&]<class... Ts>() {
    return ((type == kElementType<Ts> && (body.template operator()<Ts>(), true)) || ...);
  };
  return among
      .template operator()<float, int64_t, int32_t, double, int8_t, uint8_t, int16_t, uint16_t, uint32_t, uint64_t>();
}

// ONNX leaves a float beyond an integer's range open, and C++ makes it undefined. This gives what x86 does.
template <class To, class From>
inline To convert_number(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63 && value < 0x1p64) return static_cast<To>(value);
    using Signed = std::conditional_t<sizeof(To) == 8 || std::is_same_v<To, uint32_t>, int64_t, int32_t>;
    constexpr Signed kLowest = std::numeric_limits<Signed>::min();
    return static_cast<To>(
        static_cast<Signed>(std::abs(value) < -static_cast<From>(kLowest) ? value : static_cast<From>(kLowest)));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace whimbrel::cpu
