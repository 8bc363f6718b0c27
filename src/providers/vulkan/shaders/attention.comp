#version 450
#extension GL_GOOGLE_include_directive : require
// Attention with a running softmax, so that no more scores exist than those of one tile, in shared memory. Invocation
// (x, y) of 16 by 8 has four rows, and of those four keys, and then four columns of each tile of values.
#include "attention.glsl"
#include "activations.glsl"

layout(constant_id = 0) const int kValueTiles = 1;

layout(binding = 3) readonly buffer Q { float queries[]; };
layout(binding = 4) readonly buffer K { float keys[]; };
layout(binding = 5) readonly buffer V { float values[]; };
layout(binding = 6) readonly buffer Mask { float mask[]; };
layout(binding = 7) readonly buffer Keep { uint keep[]; };

const int kStep = 16;
// A vector is four rows, or in `right` four keys or columns. The spare ones keep lines in different banks.
shared vec4 left[kStep * 9];
shared vec4 right[kStep * 17];
shared vec4 weights[kKeyTile * 9];

int x, y, plane, batch, kv_head;
ivec4 rows, begins, ends;

ivec4 query_starts(int tensor) {
  ivec4 starts;
  EACH(r, 4) starts[r] = query_start(tensor, plane, min(rows[r], p.rows - 1));
  return starts;
}

// The keys that a row may see.
ivec2 visible_keys(int row) {
  int length = table[kBatchesAt + 2 * batch];
  int next = min(row, p.rows - 1) / p.repeats + 1 + table[kBatchesAt + 2 * batch + 1];
  return ivec2(p.window > 0 ? clamp(next - p.window, 0, length) : 0,
               has(kCausal) ? clamp(next + p.lookahead, 0, length) : length);
}

void multiply_keys(int first, int end, out vec4 scores[4]) {
  ivec4 starts = query_starts(kQueriesAt);
  int key_start = start_of(kKeysAt, batch, kv_head, 0);
  EACH(i, 4) scores[i] = vec4(0.0);
  for (int depth = 0; depth < p.key_depth; depth += kStep) {
    int own = min(depth + x, p.key_depth - 1);
    ivec4 at = starts + own * table[kQueriesAt + 4];
    left[x * 9 + y] = vec4(queries[at.x], queries[at.y], queries[at.z], queries[at.w]);
    EACH(part, 2) {
      ivec4 which = min(first + 4 * (y + 8 * part) + ivec4(0, 1, 2, 3), end - 1);
      at = key_start + which * table[kKeysAt + 3] + own * table[kKeysAt + 4];
      right[x * 17 + y + 8 * part] = vec4(keys[at.x], keys[at.y], keys[at.z], keys[at.w]);
    }
    barrier();
    for (int k = 0; k < min(kStep, p.key_depth - depth) && rows.x < p.rows; ++k) {
      vec4 four_keys = right[k * 17 + x];
      EACH(i, 4) scores[i] += left[k * 9 + y] * four_keys[i];
    }
    barrier();
  }
}

// The order of the steps is that of cpu::Attention.
vec4 masked(vec4 scores, int key, int end, ivec4 mask_starts, ivec4 keep_starts) {
  scores *= p.scale;
  EACH(r, 4) {
    bool is_seen = key >= begins[r] && key < min(ends[r], end);
    if (p.softcap > 0.0) scores[r] = p.softcap * hyperbolic_tangent(scores[r] / p.softcap);
    if (is_seen && has(kHasKeep)) {
      int at = keep_starts[r] + key * table[kKeepAt + 4];
      bool is_kept = (LOAD(keep, kUnsignedByte, at) != 0u) != has(kInvertsKeep);
      if (!is_kept) scores[r] = has(kAddsFill) ? scores[r] + p.fill : p.fill;
    }
    if (is_seen && has(kHasMask)) scores[r] += mask[mask_starts[r] + key * table[kMaskAt + 4]];
    if (!is_seen) scores[r] = -INFINITY;
  }
  return scores;
}

// The maximum or the sum over the 16 invocations that have the same rows.
vec4 across_keys(vec4 own, bool is_sum) {
  left[x * 9 + y] = own;
  barrier();
  vec4 total = left[y];
  for (int i = 1; i < 16; ++i) {
    vec4 other = left[i * 9 + y];
    EACH(r, 4) total[r] = is_sum ? total[r] + other[r] : larger(total[r], other[r]);
  }
  barrier();
  return total;
}

void multiply_values(int first, int end, int column, inout vec4 weighted[4]) {
  ivec4 starts = start_of(kValuesAt, batch, kv_head, 0) +
                 min(column + ivec4(0, 1, 2, 3), p.value_depth - 1) * table[kValuesAt + 4];
  for (int key = first; key < min(first + kKeyTile, end); key += kStep) {
    EACH(part, 2) {
      ivec4 at = starts + min(key + y + 8 * part, end - 1) * table[kValuesAt + 3];
      right[(y + 8 * part) * 17 + x] = vec4(values[at.x], values[at.y], values[at.z], values[at.w]);
    }
    barrier();
    for (int k = 0; k < min(kStep, end - key) && rows.x < p.rows; ++k) {
      vec4 four_columns = right[k * 17 + x];
      EACH(i, 4) weighted[i] += weights[(key - first + k) * 9 + y] * four_columns[i];
    }
    barrier();
  }
}

void main() {
  x = THREAD & 15;
  y = THREAD >> 4;
  int widths = (p.value_depth + kValueTiles * kValueTile - 1) / (kValueTiles * kValueTile);
  int down = (p.rows + kQueryTile - 1) / kQueryTile;
  int column = GROUP % widths * kValueTiles * kValueTile + 4 * x;
  int span = GROUP / widths % p.spans;
  int top_row = GROUP / widths / p.spans % down * kQueryTile;
  plane = GROUP / widths / p.spans / down;
  batch = plane / p.kv_heads;
  kv_head = plane % p.kv_heads;
  rows = top_row + 4 * y + ivec4(0, 1, 2, 3);
  EACH(r, 4) {
    ivec2 seen = visible_keys(rows[r]);
    begins[r] = seen.x;
    ends[r] = seen.y;
  }
  ivec4 mask_starts = query_starts(kMaskAt);
  ivec4 keep_starts = query_starts(kKeepAt);

  vec4 top = vec4(-INFINITY);
  vec4 total = vec4(0.0);
  vec4 weighted[kValueTiles][4];
  EACH(tile, kValueTiles) EACH(i, 4) weighted[tile][i] = vec4(0.0);
  int end = min(visible_keys(top_row + kQueryTile - 1).y, (span + 1) * p.span);
  for (int first = max(visible_keys(top_row).x, span * p.span); first < end; first += kKeyTile) {
    vec4 scores[4];
    multiply_keys(first, end, scores);
    vec4 new_top = top;
    EACH(i, 4) {
      scores[i] = masked(scores[i], first + 4 * x + i, end, mask_starts, keep_starts);
      EACH(r, 4) new_top[r] = larger(new_top[r], scores[i][r]);
    }
    new_top = across_keys(new_top, false);
    vec4 shrink;
    EACH(r, 4) shrink[r] = weight_of(top[r], new_top[r]);
    top = new_top;
    total *= shrink;
    EACH(i, 4) {
      EACH(r, 4) scores[i][r] = weight_of(scores[i][r], top[r]);
      total += scores[i];
      weights[(4 * x + i) * 9 + y] = scores[i];
    }
    EACH(tile, kValueTiles) {
      EACH(i, 4) weighted[tile][i] *= shrink;
      multiply_values(first, end, column + tile * kValueTile, weighted[tile]);
    }
  }
  total = across_keys(total, true);

  for (int r = 0; r < 4 && rows[r] < p.rows; ++r) {
    int partial = partial_start(plane, rows[r], span);
    EACH(tile, kValueTiles) EACH(i, 4) {
      int own = column + tile * kValueTile + i;
      if (own < p.value_depth && p.spans == 1) store(plane, rows[r], own, weighted[tile][i][r], top[r], total[r]);
      if (own < p.value_depth && p.spans > 1) results[partial + own] = weighted[tile][i][r];
    }
    if (column == 0 && p.spans > 1) {
      results[partial + p.value_depth] = top[r];
      results[partial + p.value_depth + 1] = total[r];
    }
  }
}
