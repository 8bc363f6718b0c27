#version 450
#extension GL_GOOGLE_include_directive : require
// A bin of a frame of STFT, as a plain sum. Models take the phases of bins that nearly cancel, so the CPU sums in double
// precision. Here a number is a pair of floats, whose second is the rounding error of the first.
#include "kernel.glsl"

layout(push_constant) uniform Sizes {
  int first_group, count, frames, bins, width, samples, step, parts, has_window;
} p;

layout(binding = 0) writeonly buffer Out { vec2 results[]; };
layout(binding = 1) readonly buffer In { float signal[]; };
layout(binding = 2) readonly buffer Window { float window[]; };
// The cosine and the sine of -2 pi n / width.
layout(binding = 3) readonly buffer Circle { vec4 circle[]; };

// Knuth's two-sum.
vec2 plus(vec2 a, vec2 b) {
  precise float sum = a.x + b.x;
  precise float taken = sum - a.x;
  precise float error = (a.x - (sum - taken)) + (b.x - taken) + (a.y + b.y);
  return vec2(sum, error);
}

// Dekker's product: halves of 12 bits multiply exactly, which a device's fma need not.
vec2 times(vec2 a, vec2 b) {
  vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a.x, b.x)) & 0xfffff000u);
  precise vec2 low = vec2(a.x, b.x) - high;
  precise float product = a.x * b.x;
  precise float error =
      high.x * high.y - product + high.x * low.y + low.x * high.y + low.x * low.y + (a.x * b.y + a.y * b.x);
  return vec2(product, error);
}

float rounded(vec2 a) { return is_finite(a.x) ? a.x + a.y : a.x; }

void main() {
  if (INDEX >= p.count) return;
  int bin = INDEX % p.bins;
  int frame = INDEX / p.bins;
  int first = (frame / p.frames * p.samples + frame % p.frames * p.step) * p.parts;
  vec2 real = vec2(0.0), imaginary = vec2(0.0);
  for (int n = 0, angle = 0; n < p.width; ++n) {
    vec2 weight = vec2(p.has_window != 0 ? window[n] : 1.0, 0.0);
    vec4 turn = circle[angle];
    vec2 value = times(vec2(signal[first + n * p.parts], 0.0), weight);
    real = plus(real, times(value, turn.xy));
    imaginary = plus(imaginary, times(value, turn.zw));
    if (p.parts == 2) {
      value = times(vec2(signal[first + 2 * n + 1], 0.0), weight);
      real = plus(real, times(-value, turn.zw));
      imaginary = plus(imaginary, times(value, turn.xy));
    }
    angle += angle + bin < p.width ? bin : bin - p.width;
  }
  vec2 result = vec2(rounded(real), rounded(imaginary));
  // As on the CPU, a negative mean gets the phase pi, however a model spells atan2.
  if (bin == 0 && p.parts == 1 && result.x < 0.0) result.y = -1e-15 * result.x;
  results[INDEX] = result;
}
