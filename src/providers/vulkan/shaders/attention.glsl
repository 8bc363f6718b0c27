// What attention.comp and join_spans.comp share. The query heads that use one head of keys take their turns in its
// rows, so they read the keys and values once. A plane is one such head of one batch.
#include "kernel.glsl"

layout(push_constant) uniform Sizes {
  int first_group, planes, kv_heads, repeats, rows, key_depth, value_depth;
  int spans, span;  // The keys come in so many spans of this length, each for a group of its own.
  int flags, lookahead, window;
  float scale, softcap, fill;
} p;

layout(binding = 0) writeonly buffer Out { float results[]; };
layout(binding = 1) readonly buffer Table { int table[]; };
layout(binding = 2) readonly buffer Sinks { float sinks[]; };

bool has(int flag) { return (p.flags & flag) != 0; }

// Where a row starts in one of the table's tensors.
int start_of(int tensor, int batch, int head, int row) {
  return table[tensor] + batch * table[tensor + 1] + head * table[tensor + 2] + row * table[tensor + 3];
}

int head_of(int plane, int row) { return plane % p.kv_heads * p.repeats + row % p.repeats; }
int query_start(int tensor, int plane, int row) {
  return start_of(tensor, plane / p.kv_heads, head_of(plane, row), row / p.repeats);
}

// Of several spans, each leaves for a row its weighted values, its top score and its total weight.
int partial_start(int plane, int row, int span) { return ((plane * p.rows + row) * p.spans + span) * (p.value_depth + 2); }

// exp(score - top), where both may be minus infinity.
float weight_of(float score, float top) { return is_lowest(score) ? 0.0 : exponential(score - top); }

void store(int plane, int row, int column, float weighted, float top, float total) {
  if (has(kHasSinks) && total != 0.0) total += weight_of(sinks[head_of(plane, row)], top);
  float value = weighted / total;
  if (is_lowest(top)) value = has(kZeroesMaskedRows) ? 0.0 : NAN;
  if (is_nan(total) && has(kZeroesNanRows)) value = 0.0;
  results[query_start(kAttendedAt, plane, row) + column * table[kAttendedAt + 4]] = value;
}
