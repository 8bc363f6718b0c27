// Vulkan's own sine need only hold to 2^-11, and only within a turn, while a vocoder's phases reach 30,000 radians.

// The binary digits of 2 / pi, after one word of zeros.
const uint kTwoOverPi[8] = uint[](0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
                                  0xfe5163abu);

uint digits_from(int position) {
  int shift = position & 31;
  return kTwoOverPi[position >> 5] << shift | (kTwoOverPi[(position >> 5) + 1] >> 1) >> (31 - shift);
}

// What is left of x >= 0 after the nearest number of quarter turns.
float reduce_angle(float x, out uint quarters) {
  if (x < 200.0) {
    // The first two parts of pi / 2 are short enough for their products to be exact.
    float count = roundEven(x * 0.636619772);
    precise float rest = ((x - count * 1.5703125) - count * 4.837512969970703125e-4) - count * 7.54978995489188e-8;
    quarters = uint(count);
    return rest;
  }
  // x * 2 / pi modulo 4 in fixed point, from the only digits that bear on it.
  uint mantissa = floatBitsToUint(x) & 0x7fffffu | 0x800000u;
  int position = int(floatBitsToUint(x) >> 23) - 120;
  uint high, low, below, unused, carry;
  umulExtended(mantissa, digits_from(position + 32), high, low);
  umulExtended(mantissa, digits_from(position + 64), below, unused);
  low = uaddCarry(low, below, carry);
  high += mantissa * digits_from(position) + carry;
  quarters = (high + 0x20000000u) >> 30;
  return (float(int(high - (quarters << 30))) + float(low) * exp2(-32.0)) * (1.570796327 * exp2(-30.0));
}

// The sine and the cosine.
vec2 circle(float x) {
  if (!is_finite(x)) return vec2(NAN);
  uint quarters;
  float r = reduce_angle(abs(x), quarters);
  float s = r * r;
  vec2 point = vec2(r - r * s * (1.0 / 6 - s * (1.0 / 120 - s * (1.0 / 5040 - s / 362880))),
                    1.0 - s * (1.0 / 2 - s * (1.0 / 24 - s * (1.0 / 720 - s * (1.0 / 40320 - s / 3628800)))));
  if ((quarters & 1u) != 0u) point = vec2(point.y, -point.x);
  if ((quarters & 2u) != 0u) point = -point;
  return vec2(x < 0.0 ? -point.x : point.x, point.y);
}

float arc_tangent(float x) {
  float size = abs(x);
  float start = size > 2.414213562 ? 1.570796327 : size > 0.414213562 ? 0.785398163 : 0.0;
  float r = size > 2.414213562 ? -1.0 / size : size > 0.414213562 ? (size - 1.0) / (size + 1.0) : size;
  float s = r * r;
  float series = 1.0 / 9 - s * (1.0 / 11 - s * (1.0 / 13 - s * (1.0 / 15 - s / 17)));
  float angle = start + (r - r * s * (1.0 / 3 - s * (1.0 / 5 - s * (1.0 / 7 - s * series))));
  return x < 0.0 ? -angle : angle;
}
