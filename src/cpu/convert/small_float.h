// Floating-point types of 16 bits and fewer, one number at a time.
#pragma once

#include <cstdint>

#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

struct Rounding {
  enum class Direction : uint8_t { Up, Down, Nearest };

  // Whether a number beyond the range of an 8-bit type becomes its largest, and not infinity or NaN.
  bool saturate = true;
  // For float8_e8m0 alone. All other types round to the nearest, with ties to even.
  Direction direction = Direction::Up;
};

double decode_small_float(ElementType type, uint32_t code);
uint32_t encode_small_float(ElementType type, double value, Rounding rounding = {});

}  // namespace whimbrel::cpu
