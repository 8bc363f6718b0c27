#pragma once

#include <cstdint>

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

}  // namespace whimbrel::cpu
