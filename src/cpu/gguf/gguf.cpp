#include "cpu/gguf/gguf.h"

#include <array>
#include <bit>
#include <cmath>

#include "cpu/convert/packed.h"
#include "cpu/convert/small_float.h"
#include "cpu/gguf/gguf_codebooks.h"

namespace whimbrel::cpu {
namespace {

using Block = const uint8_t*;

int word(Block at) { return at[0] | at[1] << 8; }
uint32_t long_word(Block at) { return word(at) | static_cast<uint32_t>(word(at + 2)) << 16; }
float half_of_bits(int bits) { return static_cast<float>(decode_small_float(ElementType::Float16, bits)); }
float half(Block at) { return half_of_bits(word(at)); }
float real(int value) { return static_cast<float>(value); }
float signed_byte(Block at) { return static_cast<int8_t>(*at); }

// Code `index` where neighbours lie side by side.
int field(Block at, int bits, int index) { return static_cast<int>(read_packed(at, index, bits)); }

// Code `index` where each `width` bytes hold one run of codes in their lowest bits, the next above those, and so on.
int plane(Block at, int bits, int width, int index) {
  const int planes = 8 / bits;
  const int run = index / width;
  return at[run / planes * width + index % width] >> (run % planes * bits) & ((1 << bits) - 1);
}

int five_bits(Block at, int i) { return plane(at + 4, 4, 16, i) | field(at, 1, i) << 4; }

float nonlinear(int code) {
  constexpr std::array<int8_t, 16> kLevels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return kLevels[code];
}

// Twice the 4-bit float, without a negative zero.
float doubled_float4(int code) {
  constexpr std::array<int, 8> kLevels{0, 1, 2, 3, 4, 6, 8, 12};
  return real(code < 8 ? kLevels[code] : -kLevels[code - 8]);
}

// Sub-blocks of 32 with a 6-bit scale and a 6-bit minimum each.
float with_six_bit_scales(Block b, int i, int code) {
  const int part = i / 32;
  const Block table = b + 4;
  const auto six_bits = [&](int which) {
    const int own = table[4 * which + part % 4];
    return real(part < 4 ? own & 63 : (table[4 + part] >> (4 * which) & 15) | own >> 6 << 4);
  };
  return half(b) * six_bits(0) * real(code) - half(b + 2) * six_bits(1);
}

float q2_k(Block b, int i) {
  return half(b + 80) * real(b[i / 16] & 15) * real(plane(b + 16, 2, 32, i)) - half(b + 82) * real(b[i / 16] >> 4);
}

float q3_k(Block b, int i) {
  const int scale = (plane(b + 96, 4, 8, i / 16) | plane(b + 104, 2, 4, i / 16) << 4) - 32;
  return half(b + 108) * real(scale) * real((plane(b + 32, 2, 32, i) | plane(b, 1, 32, i) << 2) - 4);
}

float q6_k(Block b, int i) {
  return half(b + 208) * signed_byte(b + 192 + i / 16) *
         real((plane(b, 4, 64, i) | plane(b + 128, 2, 32, i) << 4) - 32);
}

float iq4_xs(Block b, int i) {
  return half(b) * real((field(b + 4, 4, i / 32) | field(b + 2, 2, i / 32) << 4) - 32) *
         nonlinear(plane(b + 8, 4, 16, i));
}

float signed_by(int signs, int i, float value) { return (signs >> (i % 8) & 1) != 0 ? -value : value; }
int with_parity(uint32_t bits) { return static_cast<int>((bits & 127) | (std::popcount(bits & 127) & 1) << 7); }
float odd_scale(float scale, int code, float factor) { return scale * (real(code) + 0.5F) * factor; }

float two_bit_entry(uint16_t entry, int i) {
  constexpr std::array<float, 3> kLevels{8, 25, 43};
  return kLevels[entry >> (i % 8 * 2) & 3];
}

int four_bit_digit(uint16_t entry, int i) { return entry >> (i % 4 * 4) & 15; }

// Four groups of seven signs, below a 4-bit scale.
float with_signs_and_scale(Block b, uint32_t packed, int i, float factor, float level) {
  return signed_by(with_parity(packed >> (i / 8 % 4 * 7)), i,
                   odd_scale(half(b), static_cast<int>(packed >> 28), factor) * level);
}

float iq2_xxs(Block b, int i) {
  const Block part = b + 2 + i / 32 * 8;
  return with_signs_and_scale(b, long_word(part + 4), i, 0.25F, two_bit_entry(kIq2Xxs[part[i / 8 % 4]], i));
}

float iq2_xs(Block b, int i) {
  const int packed = word(b + 2 + i / 8 * 2);
  return signed_by(with_parity(packed >> 9), i,
                   odd_scale(half(b), field(b + 66, 4, i / 16), 0.25F) * two_bit_entry(kIq2Xs[packed & 511], i));
}

float iq2_s(Block b, int i) {
  const uint16_t entry = kIq2S[b[2 + i / 8] | field(b + 66, 2, i / 8) << 8];
  return signed_by(b[34 + i / 8], i, odd_scale(half(b), field(b + 74, 4, i / 16), 0.25F) * two_bit_entry(entry, i));
}

float iq3_xxs(Block b, int i) {
  const int digit = four_bit_digit(kIq3Xxs[b[2 + i / 4]], i);
  return with_signs_and_scale(b, long_word(b + 66 + i / 32 * 4), i, 0.5F, real(digit == 7 ? 62 : 4 + 8 * digit));
}

float iq3_s(Block b, int i) {
  const int digit = four_bit_digit(kIq3S[b[2 + i / 4] | field(b + 66, 1, i / 4) << 8], i);
  return signed_by(b[74 + i / 8], i, half(b) * real(1 + 2 * field(b + 106, 4, i / 32)) * real(1 + 2 * digit));
}

float shifted_ternary(float scale, int scale_code, int entry, bool down, int i) {
  constexpr std::array<float, 3> kLevels{0, 1, -1};
  return scale * real(2 * (scale_code & 7) + 1) *
         (kLevels[kIq1S[entry] >> (i % 8 * 2) & 3] + (down ? -0.125F : 0.125F));
}

float iq1_s(Block b, int i) {
  const int high = word(b + 34 + i / 32 * 2);
  return shifted_ternary(half(b), high >> 12, b[2 + i / 8] | (high >> (i / 8 % 4 * 3) & 7) << 8, high >> 15 != 0, i);
}

float iq1_m(Block b, int i) {
  int scale_bits = 0;
  for (int part = 0; part < 4; ++part) scale_bits |= b[49 + 2 * part] >> 4 << (4 * part);
  const int high = field(b + 32, 4, i / 8);
  return shifted_ternary(half_of_bits(scale_bits), word(b + 48 + i / 64 * 2) >> (i / 16 % 4 * 3),
                         b[i / 8] | (high & 7) << 8, high >= 8, i);
}

// A byte is a fraction whose digits in base 3 are the codes. The block has sections 32, 16 and 4 bytes wide.
float tq1_0(Block b, int i) {
  const int start = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int width = i < 160 ? 32 : i < 240 ? 16 : 4;
  i -= 5 * start;
  uint8_t fraction = b[start + i % width];
  for (int digit = 0; digit < i / width; ++digit) fraction *= 3;
  return half(b + 52) * real(fraction * 3 / 256 - 1);
}

float nvfp4(Block b, int i) {
  const int code = b[i / 16];
  const int exponent = code >> 3 & 15;
  const float scale = std::ldexp(real((code & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 11);
  return (code == 127 ? 0 : scale) * doubled_float4(plane(b + 4, 4, 8, i));
}

constexpr BlockFormat kFormats[] = {
    {"q4_0", 32, 18, [](Block b, int i) { return half(b) * real(plane(b + 2, 4, 16, i) - 8); }},
    {"q4_1", 32, 20, [](Block b, int i) { return half(b) * real(plane(b + 4, 4, 16, i)) + half(b + 2); }},
    {"q5_0", 32, 22, [](Block b, int i) { return half(b) * real(five_bits(b + 2, i) - 16); }},
    {"q5_1", 32, 24, [](Block b, int i) { return half(b) * real(five_bits(b + 4, i)) + half(b + 2); }},
    {"q8_0", 32, 34, [](Block b, int i) { return half(b) * signed_byte(b + 2 + i); }},
    {"q8_1", 32, 36, [](Block b, int i) { return half(b) * signed_byte(b + 4 + i); }},
    {"q2_k", 256, 84, q2_k},
    {"q3_k", 256, 110, q3_k},
    {"q4_k", 256, 144, [](Block b, int i) { return with_six_bit_scales(b, i, plane(b + 16, 4, 32, i)); }},
    {"q5_k", 256, 176,
     [](Block b, int i) { return with_six_bit_scales(b, i, plane(b + 48, 4, 32, i) | plane(b + 16, 1, 32, i) << 4); }},
    {"q6_k", 256, 210, q6_k},
    {"q8_k", 256, 292, [](Block b, int i) { return std::bit_cast<float>(long_word(b)) * signed_byte(b + 4 + i); }},
    {"iq2_xxs", 256, 66, iq2_xxs},
    {"iq2_xs", 256, 74, iq2_xs},
    {"iq2_s", 256, 82, iq2_s},
    {"iq3_xxs", 256, 98, iq3_xxs},
    {"iq3_s", 256, 110, iq3_s},
    {"iq1_s", 256, 50, iq1_s},
    {"iq1_m", 256, 56, iq1_m},
    {"iq4_nl", 32, 18, [](Block b, int i) { return half(b) * nonlinear(plane(b + 2, 4, 16, i)); }},
    {"iq4_xs", 256, 136, iq4_xs},
    {"tq1_0", 256, 54, tq1_0},
    {"tq2_0", 256, 66, [](Block b, int i) { return half(b + 64) * real(plane(b, 2, 32, i) - 1); }},
    {"mxfp4", 32, 17,
     [](Block b, int i) { return std::ldexp(1.0F, b[0] - 128) * doubled_float4(plane(b + 1, 4, 16, i)); }},
    {"nvfp4", 64, 36, nvfp4},
    {"q1_0", 128, 18, [](Block b, int i) { return field(b + 2, 1, i) != 0 ? half(b) : -half(b); }},
    {"q2_0", 64, 18, [](Block b, int i) { return half(b) * real(field(b + 2, 2, i) - 1); }},
};

}  // namespace

std::span<const BlockFormat> gguf_formats() { return kFormats; }

}  // namespace whimbrel::cpu
