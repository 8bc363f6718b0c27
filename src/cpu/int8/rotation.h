// Quantizes a row of floats after mixing its channels.
//
// One large channel would take the whole range of a row's codes, and leave the others a few each. A Walsh-Hadamard
// transform spreads it over a block of channels. It is orthogonal, so a product is unchanged if both factors get it.
#pragma once

#include <cstdint>

namespace whimbrel::cpu {

// The depth is padded with zeros to a multiple of this, and is then cut into blocks, each the largest that fits.
inline constexpr int64_t kSmallestRotation = 32;
inline constexpr int64_t kLargestRotation = 128;

constexpr int64_t rotation_size(int64_t channels_left) {
  return channels_left >= kLargestRotation ? kLargestRotation : channels_left >= 64 ? 64 : kSmallestRotation;
}

// Multiplies the values by `factors`, transforms each block without normalising, and writes codes whose zero is 128.
// `factors`, `work` and `codes` have the padded depth. Returns the codes' scale, which is NaN unless all are finite.
// The result is the same on every CPU.
float rotate_to_codes(const float* values, int64_t depth, const float* factors, float* work, uint8_t* codes);

// sums[i] += values[i] * values[i]
void add_squares(const float* values, float* sums, int64_t count);

}  // namespace whimbrel::cpu
