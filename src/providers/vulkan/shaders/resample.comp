#version 450
#extension GL_GOOGLE_include_directive : require
// [outer, extent, inner] becomes [outer, size, inner], by a table of the positions that each new one reads.
#include "kernel.glsl"

layout(constant_id = 0) const int kStorage = kWord;

layout(push_constant) uniform Sizes {
  int first_group, count, extent, size, inner;
  int taps;   // 0 for a copy, which has one and no weights.
  uint fill;  // What a copy gives for a negative position.
} p;

layout(binding = 0) buffer Out { uint target[]; };
layout(binding = 1) readonly buffer In { uint source[]; };
layout(binding = 2) readonly buffer Positions { int positions[]; };
layout(binding = 3) readonly buffer Weights { float weights[]; };

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  int line = index / p.inner;
  int outer = line / p.size;
  int entry = line - outer * p.size;
  int first = outer * p.extent * p.inner + index - line * p.inner;
  uint value = p.fill;
  if (p.taps > 0) {
    float sum = 0.0;
    for (int tap = 0; tap < p.taps; ++tap, entry += p.size) {
      if (weights[entry] != 0.0) sum += weights[entry] * uintBitsToFloat(source[first + positions[entry] * p.inner]);
    }
    value = floatBitsToUint(sum);
  } else if (positions[entry] >= 0) {
    int from = first + positions[entry] * p.inner;
    value = LOAD(source, kStorage, from);
  }
  STORE(target, kStorage, index, value)
}
