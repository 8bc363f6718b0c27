#version 450
#extension GL_GOOGLE_include_directive : require
// Up to STEPS element-wise functions of broadcast inputs. The steps are constants, so the driver keeps only their code.
#include "kernel.glsl"
#include "activations.glsl"
#include "rounding.glsl"
#include "trigonometry.glsl"

layout(constant_id = 0) const int kInputs = 1;
layout(constant_id = 1) const int kSteps = 1;
// Two bits for the output, and then for each input.
layout(constant_id = 2) const int kStorage = 0;

// A step is four bytes, its function and three operands, and then the bits of three parameters.
#define DECLARE_STEP(n, a, b, c, d)                \
  layout(constant_id = a) const int kStep##n = 0;  \
  layout(constant_id = b) const uint kAlpha##n = 0; \
  layout(constant_id = c) const uint kBeta##n = 0;  \
  layout(constant_id = d) const uint kGamma##n = 0;
DECLARE_STEP(0, 3, 4, 5, 6)
DECLARE_STEP(1, 7, 8, 9, 10)
DECLARE_STEP(2, 11, 12, 13, 14)
DECLARE_STEP(3, 15, 16, 17, 18)
DECLARE_STEP(4, 19, 20, 21, 22)
DECLARE_STEP(5, 23, 24, 25, 26)
DECLARE_STEP(6, 27, 28, 29, 30)
DECLARE_STEP(7, 31, 32, 33, 34)
DECLARE_STEP(8, 35, 36, 37, 38)
DECLARE_STEP(9, 39, 40, 41, 42)

layout(push_constant) uniform Sizes {
  int first_group, count, rank;
  int sizes[kMostAxes];  // The innermost first.
  int spans[kMostFormulaInputs];  // A bit for each axis along which the input does not repeat.
} p;

layout(binding = 0) buffer Out { uint result[]; };
layout(binding = 1) readonly buffer In0 { uint in0[]; };
layout(binding = 2) readonly buffer In1 { uint in1[]; };
layout(binding = 3) readonly buffer In2 { uint in2[]; };
layout(binding = 4) readonly buffer In3 { uint in3[]; };
layout(binding = 5) readonly buffer In4 { uint in4[]; };
layout(binding = 6) readonly buffer In5 { uint in5[]; };
layout(binding = 7) readonly buffer In6 { uint in6[]; };

// Near 1 a logarithm has no relative accuracy.
float log_one_plus(float x) {
  return abs(x) < 0.05 ? x * (1.0 - x * (1.0 / 2 - x * (1.0 / 3 - x * (1.0 / 4 - x / 5)))) : logarithm(1.0 + x);
}

float power(float x, float y) {
  if (y == 0.0 || x == 1.0) return 1.0;
  if (is_nan(x) || is_nan(y)) return NAN;
  bool whole = floor(y) == y;
  if (whole && abs(y) < 16.0) {
    int n = int(abs(y));
    vec4 squares = vec4(x, x * x, (x * x) * (x * x), 0.0);
    squares.w = squares.z * squares.z;
    squares = mix(vec4(1.0), squares, notEqual(ivec4(n) & ivec4(1, 2, 4, 8), ivec4(0)));
    float product = squares.x * squares.y * squares.z * squares.w;
    return y < 0.0 ? rounded_quotient(1.0, product) : product;
  }
  if (x < 0.0 && !whole && is_finite(x)) return NAN;
  float size = abs(x) == 1.0 ? 1.0 : y == 0.5 ? square_root(abs(x)) : exponential(y * logarithm(abs(x)));
  return x < 0.0 && fract(y * 0.5) == 0.5 ? -size : size;
}

float of_one_float(int function, float x, vec3 given) {
  if (function < kAbs) return activate(function, x, given.x, given.y);
  if (function == kSin || function == kCos || function == kSineSquared || function == kTan) {
    vec2 at = circle(x);
    return function == kSin ? at.x : function == kCos ? at.y : function == kTan ? at.x / at.y : at.x * at.x;
  }
  if (function == kAbs) return abs(x);
  if (function == kNeg) return -x;
  if (function == kSign) return is_nan(x) ? x : sign(x);
  if (function == kFloor) return floor(x);
  if (function == kCeil) return ceil(x);
  if (function == kRound) return roundEven(x);
  if (function == kReciprocal) return rounded_quotient(1.0, x);
  if (function == kSqrt) return square_root(x);
  if (function == kSquare) return x * x;
  if (function == kCube) return x * x * x;
  if (function == kExp) return exponential(x);
  if (function == kExpm1) return exp_minus_one(x);
  if (function == kLog) return logarithm(x);
  if (function == kErf) return error_function(x);
  if (function == kSoftsign) return x / (1.0 + abs(x));
  if (function == kElu) return x > 0.0 ? given.z * x : given.x * exp_minus_one(given.y * x);
  if (function == kAtan) return arc_tangent(x);
  if (function == kLog1p) return log_one_plus(x);
  float soft = larger(x, 0.0) + log_one_plus(exponential(-abs(x)));
  return function == kMish ? x * hyperbolic_tangent(soft) : soft;
}

float of_floats(int function, float x, float y, float z) {
  // Each is rounded as the node that it stands for would be.
  precise float value = function == kAdd   ? x + y
                        : function == kSub ? x - y
                        : function == kMul ? x * y
                                           : x * y + z;
  if (function == kMin) return smaller(x, y);
  if (function == kMax) return larger(x, y);
  if (function == kPRelu) return x < 0.0 ? x * y : x;
  if (function == kPow) return power(x, y);
  if (function == kDiv) return rounded_quotient(x, y);
  return value;
}

int of_integers(int function, int x, int y) {
  if (function == kAdd) return x + y;
  if (function == kSub) return x - y;
  if (function == kMul) return x * y;
  if (function == kMin) return min(x, y);
  if (function == kMax) return max(x, y);
  if (function == kEqual) return int(x == y);
  if (function == kLess) return int(x < y);
  if (function == kLessOrEqual) return int(x <= y);
  if (function == kAnd) return x & y;
  if (function == kOr) return x | y;
  if (function == kXor) return x ^ y;
  return int((x != 0) == (function == kIsTrue));
}

uint apply(int function, uvec3 operands, uvec3 parameters) {
  vec3 x = uintBitsToFloat(operands);
  if (function >= kOnIntegers) return uint(of_integers(function - kOnIntegers, int(operands.x), int(operands.y)));
  if (function == kIdentity) return operands.x;
  if (function < kAdd) return floatBitsToUint(of_one_float(function, x.x, uintBitsToFloat(parameters)));
  if (function < kEqual) return floatBitsToUint(of_floats(function, x.x, x.y, x.z));
  bool ordered = !is_nan(x.x) && !is_nan(x.y);
  if (function == kEqual) return uint(ordered && x.x == x.y);
  if (function == kLess) return uint(ordered && x.x < x.y);
  if (function == kLessOrEqual) return uint(ordered && x.x <= x.y);
  if (function == kIsNan) return uint(is_nan(x.x));
  if (function == kIsTrue) return uint(operands.x << 1 != 0u);
  // Beyond the range it gives what the CPU provider does.
  if (function == kToInteger) return is_finite(x.x) && abs(x.x) < 2147483648.0 ? uint(int(x.x)) : 0x80000000u;
  if (function == kQuantize) return uint(quantize(x.x, x.y, int(operands.z), int(uintBitsToFloat(parameters.x))));
  if (function == kToFloat) return floatBitsToUint(float(int(operands.x)));
  if (function == kSelect) return operands.x != 0u ? operands.y : operands.z;
  return parameters.x;
}

#define EACH_INPUT(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6)
#define START(n) int at##n = 0, step##n = 1;
#define ADVANCE(n)                                  \
  if (n < kInputs && (p.spans[n] >> axis & 1) != 0) { \
    at##n += position * step##n;                    \
    step##n *= size;                                \
  }
#define FETCH(n) values[n] = n < kInputs ? LOAD(in##n, kStorage >> 2 * n + 2 & 3, at##n) : 0u;
#define OPERAND(n, byte) values[kStep##n >> 8 * byte & 255]
#define RUN_STEP(n)                                                                       \
  if (n < kSteps) {                                                                       \
    value = apply(kStep##n & 255, uvec3(OPERAND(n, 1), OPERAND(n, 2), OPERAND(n, 3)),     \
                  uvec3(kAlpha##n, kBeta##n, kGamma##n));                                 \
  }                                                                                       \
  values[kMostFormulaInputs + n] = value;

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  EACH_INPUT(START)
  for (int axis = 0, rest = index; axis < p.rank; ++axis) {
    int size = p.sizes[axis];
    int position = rest;
    if (axis + 1 < p.rank) {
      rest /= size;
      position -= rest * size;
    }
    EACH_INPUT(ADVANCE)
  }
  uint values[kMostFormulaInputs + STEPS];
  EACH_INPUT(FETCH)
  uint value = 0u;
  RUN_STEP(0)
#if STEPS > 1
  RUN_STEP(1) RUN_STEP(2) RUN_STEP(3)
#endif
#if STEPS > 4
  RUN_STEP(4) RUN_STEP(5) RUN_STEP(6) RUN_STEP(7) RUN_STEP(8) RUN_STEP(9)
#endif
  STORE(result, kStorage & 3, index, value)
}
