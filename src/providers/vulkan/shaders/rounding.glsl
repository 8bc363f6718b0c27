// A device's division and square root may be some units off in the last place, so 6 / 3 may floor to 1, and a code may
// cross a tie. These take the device's answer as a guess, and correct it by the remainder. That is small, so the low 32
// bits of the integers' products give it exactly.

int exponent_of(float x) { return int(bitfieldExtract(floatBitsToUint(x), 23, 8)); }
int mantissa_of(float x) { return floatBitsToInt(x) & 0x7fffff | 0x800000; }
float with_exponent(int mantissa, int exponent) { return intBitsToFloat((exponent - 1 << 23) + mantissa); }

// a / b as IEEE 754 rounds it, wherever all three are normal numbers.
float rounded_quotient(float a, float b) {
  int top = mantissa_of(a);
  int bottom = mantissa_of(b);
  ivec3 exponents = ivec3(exponent_of(a), exponent_of(b), exponent_of(a) - exponent_of(b) + (top < bottom ? 126 : 127));
  if (any(lessThan(exponents, ivec3(1))) || any(greaterThan(exponents, ivec3(254)))) return a / b;
  if (top < bottom) top <<= 1;
  int quotient = int(float(top) / float(bottom) * 8388608.0);
  quotient += int(round(float((top << 23) - quotient * bottom) / float(bottom)));
  int twice_rest = 2 * ((top << 23) - quotient * bottom);
  quotient += int(twice_rest > bottom) - int(twice_rest < -bottom);
  float size = with_exponent(quotient, exponents.z);
  return (floatBitsToInt(a) ^ floatBitsToInt(b)) < 0 ? -size : size;
}

float square_root(float x) {
  if (x < 0.0) return NAN;
  int exponent = exponent_of(x);
  if (exponent == 0 || exponent == 255) return exponent == 0 ? sqrt(x) : x;
  int square = mantissa_of(x) << (~exponent & 1);
  int root = int(sqrt(float(square) * 8388608.0));
  root += int(round(float((square << 23) - root * root) / float(2 * root)));
  int rest = (square << 23) - root * root;
  return with_exponent(root + int(rest > root) - int(rest <= -root), exponent + 127 >> 1);
}

// The code of x among the 256 from `lowest` on, which NaN gets.
int quantize(float x, float scale, int zero, int lowest) {
  float steps = rounded_quotient(x, scale);
  if (is_nan(steps)) return lowest;
  return clamp(int(roundEven(clamp(steps, -512.0, 512.0))) + zero, lowest, lowest + 255);
}
