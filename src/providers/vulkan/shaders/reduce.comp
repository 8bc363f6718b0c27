#version 450
#extension GL_GOOGLE_include_directive : require
// One pass of a reduction: [outer, extent, inner] becomes [outer, parts, inner]. `lanes` invocations share a result,
// and meet in shared memory in a fixed order, so neither the subgroup's size nor timing shows in it.
#include "kernel.glsl"
#include "rounding.glsl"

layout(push_constant) uniform Sizes {
  int first_group, count, extent, inner, parts, lanes;
  int take, join, end, centred;
  float divisor, epsilon;
} p;

layout(binding = 0) writeonly buffer Out { float results[]; };
layout(binding = 1) readonly buffer In { float values[]; };
layout(binding = 2) readonly buffer Centres { float centres[]; };

shared float totals[kGroupSize];

float take(float x) {
  bool is_zero = floatBitsToUint(x) << 1 == 0u;
  if (p.take == kTakeZero) return is_zero ? 1.0 : 0.0;
  if (p.take == kTakeExponentialUnlessZero && is_zero) return 0.0;
  if (p.take >= kTakeExponential) return exponential(x);
  return p.take == kTakeMagnitude ? abs(x) : p.take == kTakeSquare ? x * x : x;
}

float join(float total, float x) {
  if (p.join == kJoinSum) return total + x;
  if (p.join == kJoinProduct) return total * x;
  if (p.join >= kJoinRangeLow && is_nan(x)) return total;
  return p.join == kJoinMax || p.join == kJoinRangeHigh ? larger(total, x) : smaller(total, x);
}

float end(float total) {
  if (p.end == kEndMean) return p.divisor > 0.0 ? rounded_quotient(total, p.divisor) : NAN;
  if (p.end == kEndSqrt) return square_root(total);
  if (p.end == kEndLog) return logarithm(total);
  if (p.end == kEndFinite) return is_finite(total) ? total : 0.0;
  if (p.end == kEndInverseDeviation) return 1.0 / square_root(total / p.divisor + p.epsilon);
  return total;
}

void main() {
  int lane = THREAD & p.lanes - 1;
  int index = GROUP * (kGroupSize / p.lanes) + THREAD / p.lanes;
  float total = p.join == kJoinProduct ? 1.0 : p.join == kJoinMax ? -INFINITY : p.join == kJoinMin ? INFINITY : 0.0;
  if (index < p.count) {
    int line = index / p.inner;
    int within = index - line * p.inner;
    int outer = line / p.parts;
    int share = (p.extent + p.parts - 1) / p.parts;
    int begin = (line - outer * p.parts) * share;
    int stop = min(begin + share, p.extent);
    float centre = p.centred != 0 ? centres[outer * p.inner + within] : 0.0;
    for (int i = begin + lane; i < stop; i += p.lanes) {
      total = join(total, take(values[(outer * p.extent + i) * p.inner + within] - centre));
    }
  }
  totals[THREAD] = total;
  barrier();
  if (lane != 0 || index >= p.count) return;
  for (int i = 1; i < p.lanes; ++i) total = join(total, totals[THREAD + i]);
  results[index] = end(total);
}
