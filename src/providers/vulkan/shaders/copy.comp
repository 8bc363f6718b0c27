#version 450
#extension GL_GOOGLE_include_directive : require
// A box of elements from one strided place to another.
#include "kernel.glsl"

layout(constant_id = 0) const int kStorage = kWord;

layout(push_constant) uniform Sizes {
  int first_group, count, rank, from, to;
  int sizes[kMostAxes], from_steps[kMostAxes], to_steps[kMostAxes];  // The innermost first.
} p;

layout(binding = 0) buffer Out { uint target[]; };
layout(binding = 1) readonly buffer In { uint source[]; };

void main() {
  int rest = INDEX;
  if (rest >= p.count) return;
  int from = p.from;
  int to = p.to;
  for (int axis = 0; axis < p.rank; ++axis) {
    int position = rest;
    if (axis + 1 < p.rank) {
      rest /= p.sizes[axis];
      position -= rest * p.sizes[axis];
    }
    from += position * p.from_steps[axis];
    to += position * p.to_steps[axis];
  }
  uint value = LOAD(source, kStorage, from);
  STORE(target, kStorage, to, value)
}
