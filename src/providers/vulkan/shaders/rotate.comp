#version 450
#extension GL_GOOGLE_include_directive : require
// Copies tokens of [batch, head, token, depth], and turns their first `pairs` pairs by a rotary embedding.
#include "kernel.glsl"

layout(push_constant) uniform Sizes {
  int first_group, count, heads, tokens, depth;
  int pairs, interleaved, table_width, has_rows;
  int from[4], to[4];  // The first element, and the steps along three axes.
} p;

layout(binding = 0) writeonly buffer Out { float results[]; };
layout(binding = 1) readonly buffer In { float values[]; };
// For each token, its row of the tables, and the row that it goes to, which is negative for none.
layout(binding = 2) readonly buffer Places { ivec2 places[]; };
layout(binding = 3) readonly buffer Cosines { float cosines[]; };
layout(binding = 4) readonly buffer Sines { float sines[]; };

void main() {
  if (INDEX >= p.count) return;
  int column = INDEX % p.depth;
  int head = INDEX / p.depth % p.heads;
  int token = INDEX / p.depth / p.heads % p.tokens;
  int batch = INDEX / p.depth / p.heads / p.tokens;
  ivec2 place = places[batch * p.tokens + token];
  int row = p.has_rows != 0 ? place.y : token;
  if (row < 0) return;
  int from = p.from[0] + batch * p.from[1] + head * p.from[2] + token * p.from[3] + column;
  float value = values[from];
  if (column < 2 * p.pairs) {
    bool is_second = p.interleaved != 0 ? (column & 1) != 0 : column >= p.pairs;
    int distance = p.interleaved != 0 ? 1 : p.pairs;
    int angle = place.x * p.table_width + (p.interleaved != 0 ? column >> 1 : column - (is_second ? p.pairs : 0));
    float other = values[is_second ? from - distance : from + distance];
    value = value * cosines[angle] + (is_second ? other : -other) * sines[angle];
  }
  results[p.to[0] + batch * p.to[1] + head * p.to[2] + row * p.to[3] + column] = value;
}
