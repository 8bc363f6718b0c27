// A device's division may be 2.5 units off in the last place, which would move a code across a tie.

// a / b as IEEE 754 rounds it, by long division, wherever all three are normal numbers.
float rounded_quotient(float a, float b) {
  uint top = floatBitsToUint(a);
  uint bottom = floatBitsToUint(b);
  ivec3 exponents = ivec3(bitfieldExtract(top, 23, 8), bitfieldExtract(bottom, 23, 8), 0);
  uint rest = top & 0x7fffffu | 0x800000u;
  uint divisor = bottom & 0x7fffffu | 0x800000u;
  exponents.z = exponents.x - exponents.y + (rest < divisor ? 126 : 127);
  if (any(lessThan(exponents, ivec3(1))) || any(greaterThan(exponents, ivec3(254)))) return a / b;
  if (rest < divisor) rest <<= 1;
  uint bits = 0u;
  for (int i = 0; i < 25; ++i) {
    bits = bits << 1 | uint(rest >= divisor);
    rest = (rest >= divisor ? rest - divisor : rest) << 1;
  }
  uint mantissa = bits >> 1;
  mantissa += bits & 1u & (uint(rest != 0u) | mantissa);
  return uintBitsToFloat((top ^ bottom) & 0x80000000u | (uint(exponents.z - 1) << 23) + mantissa);
}

// The code of x among the 256 from `lowest` on, which NaN gets.
int quantize(float x, float scale, int zero, int lowest) {
  precise float steps = x / scale;
  if (is_nan(steps)) return lowest;
  steps = clamp(steps, -512.0, 512.0);
  if (abs(fract(steps) - 0.5) < 1.0 / 1024) steps = rounded_quotient(x, scale);
  return clamp(int(roundEven(steps)) + zero, lowest, lowest + 255);
}
