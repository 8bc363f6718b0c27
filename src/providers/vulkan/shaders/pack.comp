#version 450
#extension GL_GOOGLE_include_directive : require
// Codes, or floats that it quantizes, of [outer, depth, inner] become words of four unsigned codes along the depth.
// The last word is filled up with the zero point, which adds nothing to a product.
#include "kernel.glsl"
#include "rounding.glsl"

layout(constant_id = 0) const int kStorage = kWord;

layout(push_constant) uniform Sizes {
  int first_group, count, depth, inner;
  int scale_count, zero_count;  // None, one, or one for each outer index.
} p;

layout(binding = 0) writeonly buffer Out { uint words[]; };
layout(binding = 1) readonly buffer In { uint values[]; };
layout(binding = 2) readonly buffer Scales { float scales[]; };
layout(binding = 3) readonly buffer Zeros { uint zeros[]; };

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  int line = index / p.inner;
  int words_deep = (p.depth + 3) >> 2;
  int outer = line / words_deep;
  int first = (line - outer * words_deep) * 4;
  int row = p.zero_count > 1 ? outer : 0;
  uint zero = p.zero_count > 0 ? LOAD(zeros, kUnsignedByte, row) : 0u;
  float scale = p.scale_count > 0 ? scales[p.scale_count > 1 ? outer : 0] : 1.0;
  uint word = 0u;
  for (int i = 0; i < 4; ++i) {
    uint code = zero;
    if (first + i < p.depth) {
      int at = (outer * p.depth + first + i) * p.inner + index - line * p.inner;
      code = LOAD(values, kStorage, at);
      if (kStorage == kWord) code = uint(quantize(uintBitsToFloat(code), scale, int(zero), 0));
    }
    word |= (code & 255u) << 8 * i;
  }
  words[index] = kStorage == kSignedByte ? word ^ 0x80808080u : word;
}
