#version 450
#extension GL_GOOGLE_include_directive : require
// Running sums along the middle of [outer, extent, inner], in parts. The first pass totals each part, and the second
// starts each from the totals before it. A float sum carries its rounding error along, as a long phase needs.
#include "kernel.glsl"

layout(push_constant) uniform Sizes {
  int first_group, count, extent, inner, parts;
  int second_pass, exclusive, reverse, integers;
} p;

layout(binding = 0) writeonly buffer Out { uint results[]; };
layout(binding = 1) readonly buffer In { uint values[]; };
layout(binding = 2) buffer Totals { uvec2 totals[]; };

// The sum, which is also its best single value, and what that leaves out.
uvec2 add(uvec2 total, uint bits) {
  if (p.integers != 0) return uvec2(total.x + bits, 0u);
  vec2 parts = uintBitsToFloat(total);
  float x = uintBitsToFloat(bits);
  precise float sum = parts.x + x;
  if (!is_finite(sum)) return floatBitsToUint(vec2(sum, 0.0));
  precise float taken = sum - parts.x;
  precise float lost = ((parts.x - (sum - taken)) + (x - taken)) + parts.y;
  precise float best = sum + lost;
  precise float rest = lost - (best - sum);
  return floatBitsToUint(vec2(best, rest));
}

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  int line = index / p.inner;
  int outer = line / p.parts;
  int part = line - outer * p.parts;
  int first = outer * p.extent * p.inner + index - line * p.inner;
  uvec2 total = uvec2(0u);
  for (int before = p.second_pass != 0 ? part : 0; before > 0; --before) {
    uvec2 earlier = totals[index - before * p.inner];
    total = add(add(total, earlier.x), earlier.y);
  }
  int share = (p.extent + p.parts - 1) / p.parts;
  for (int i = part * share; i < min(part * share + share, p.extent); ++i) {
    int at = first + (p.reverse != 0 ? p.extent - 1 - i : i) * p.inner;
    uint so_far = total.x;
    total = add(total, values[at]);
    if (p.second_pass != 0) results[at] = p.exclusive != 0 ? so_far : total.x;
  }
  if (p.second_pass == 0) totals[index] = total;
}
