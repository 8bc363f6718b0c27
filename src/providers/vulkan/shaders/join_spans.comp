#version 450
#extension GL_GOOGLE_include_directive : require
// The result of attention, from what the spans of keys have left.
#include "attention.glsl"

layout(binding = 3) readonly buffer Partial { float partial[]; };

void main() {
  int line = INDEX / p.value_depth;
  int plane = line / p.rows;
  if (plane >= p.planes) return;
  int row = line - plane * p.rows;
  int column = INDEX - line * p.value_depth;
  float top = -INFINITY;
  for (int span = 0; span < p.spans; ++span) top = larger(top, partial[partial_start(plane, row, span) + p.value_depth]);
  float weighted = 0.0, total = 0.0;
  for (int span = 0; span < p.spans; ++span) {
    int at = partial_start(plane, row, span);
    float shrink = weight_of(partial[at + p.value_depth], top);
    weighted += shrink * partial[at + column];
    total += shrink * partial[at + p.value_depth + 1];
  }
  store(plane, row, column, weighted, top, total);
}
