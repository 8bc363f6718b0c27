#version 450
#extension GL_GOOGLE_include_directive : require
// Windows over three spatial axes. Only the maximum takes bytes.
#include "kernel.glsl"
#include "rounding.glsl"

layout(constant_id = 0) const int kStorage = kWord;
layout(constant_id = 1) const int kKind = kPoolMax;

layout(push_constant) uniform Sizes {
  int first_group, count;
  float power;
  int sizes[3], counts[3], window[3], strides[3], dilations[3], pads_before[3], pads_after[3];
} p;

layout(binding = 0) buffer Out { uint results[]; };
layout(binding = 1) readonly buffer In { uint values[]; };

#define AXES(list) ivec3(p.list[0], p.list[1], p.list[2])

// How many of a window's taps lie before `limit`.
ivec3 taps_before(ivec3 start, ivec3 limit) {
  return min((max(limit - start, 0) + AXES(dilations) - 1) / AXES(dilations), AXES(window));
}

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  int rows = index / p.counts[2];
  int slices = rows / p.counts[1];
  int plane = slices / p.counts[0];
  ivec3 position = ivec3(slices, rows, index) - ivec3(plane, slices, rows) * AXES(counts);
  ivec3 start = position * AXES(strides) - AXES(pads_before);
  ivec3 first = taps_before(start, ivec3(0));
  ivec3 last = taps_before(start, AXES(sizes));
  float total = kKind != kPoolMax ? 0.0 : kStorage == kWord ? -INFINITY : kStorage == kSignedByte ? -128.0 : 0.0;
  for (int z = first.x; z < last.x; ++z) {
    for (int y = first.y; y < last.y; ++y) {
      for (int x = first.z; x < last.z; ++x) {
        ivec3 place = start + ivec3(z, y, x) * AXES(dilations);
        int at = ((plane * p.sizes[0] + place.x) * p.sizes[1] + place.y) * p.sizes[2] + place.z;
        uint bits = LOAD(values, kStorage, at);
        float value = kStorage == kWord ? uintBitsToFloat(bits) : float(int(bits));
        if (kKind == kPoolNorm) value = exponential(p.power * logarithm(abs(value)));
        total = kKind == kPoolMax ? larger(total, value) : total + value;
      }
    }
  }
  ivec3 taps = kKind == kPoolAverage ? max(last - first, 0) : taps_before(start, AXES(sizes) + AXES(pads_after));
  if (kKind == kPoolAverage || kKind == kPoolAverageWithPadding) {
    total = rounded_quotient(total, float(max(taps.x * taps.y * taps.z, 1)));
  }
  if (kKind == kPoolNorm) total = exponential(logarithm(total) / p.power);
  uint result = kStorage == kWord ? floatBitsToUint(total) : uint(int(total));
  STORE(results, kStorage, index, result)
}
