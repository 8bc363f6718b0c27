// Elements of up to 16 bits that follow each other without gaps, the first in the lowest bits.
#pragma once

#include <cstdint>

namespace whimbrel::cpu {

inline uint32_t read_packed(const void* data, int64_t index, int bits) {
  const uint8_t* bytes = static_cast<const uint8_t*>(data) + index * bits / 8;
  const int shift = static_cast<int>(index * bits % 8);
  const uint32_t window = bytes[0] | (shift + bits > 8 ? bytes[1] << 8 : 0);
  return window >> shift & ((1U << bits) - 1);
}

// It keeps the element's neighbours, so two threads must not write within one byte.
inline void write_packed(void* data, int64_t index, int bits, uint32_t code) {
  uint8_t* bytes = static_cast<uint8_t*>(data) + index * bits / 8;
  const int shift = static_cast<int>(index * bits % 8);
  const uint32_t mask = ((1U << bits) - 1) << shift;
  code = code << shift & mask;
  bytes[0] = (bytes[0] & ~mask) | code;
  if (shift + bits > 8) bytes[1] = (bytes[1] & ~(mask >> 8)) | code >> 8;
}

// Clears the bits of the last byte that follow `count` elements.
inline void clear_padding(void* data, int64_t count, int bits) {
  const int used = static_cast<int>(count * bits % 8);
  if (used != 0) static_cast<uint8_t*>(data)[count * bits / 8] &= (1U << used) - 1;
}

}  // namespace whimbrel::cpu
