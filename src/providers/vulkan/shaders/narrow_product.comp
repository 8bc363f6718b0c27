#version 450
#extension GL_GOOGLE_include_directive : require
// A product of too few rows for a tile. `lanes` invocations share each sum, and meet in shared memory.
#include "product.glsl"

#if CONV
#define LANES 1
#else
#define LANES p.lanes
shared Factor totals[kGroupSize];
#endif

Factor part_of_sum(int row, int column, int lane) {
  Factor sum = Factor(0);
  int left = a_first + row * p.a_row;
#if BLOCKS
  // No block is shorter than these 16, so they load their scale once.
  for (int first = p.depth_begin + 16 * lane; first < p.depth_end; first += 16 * LANES) {
    EACH(quad, 4) {
      ivec4 k = first + 4 * quad + ivec4(0, 1, 2, 3);
      ivec4 at = left + min(k, p.depth_end - 1);
      vec4 terms = vec4(a[at.x], a[at.y], a[at.z], a[at.w]) * four_weights(column, k.x);
      sum += dot(mix(vec4(0.0), terms, lessThan(k, ivec4(p.depth_end))), vec4(1.0));
    }
  }
#else
  Column place = column_at(column);
  Factor x_sum = Factor(0), y_sum = Factor(0);
  int words = 0;
  for (int tap_index = 0; tap_index < TAPS; ++tap_index) {
    int offset = enter_tap() ? b_offset(place) : -1;
    for (int k = offset < 0 ? p.depth_end : p.depth_begin + lane; k < p.depth_end; k += LANES) {
      Factor x = a[left + k * p.a_depth + tap_index * A_TAP];
      Factor y = b[b_first + k * p.b_depth + offset];
#if INTEGER
      sum += times(x, y);
      x_sum += times(x, kOnes);
      y_sum += times(y, kOnes);
      ++words;
#else
      sum += x * y;
#endif
    }
  }
#if INTEGER
  sum = CENTRED(sum, words, x_sum, a_zero(row), y_sum, b_zero(column));
#endif
#endif
  return sum;
}

void main() {
  // Neighbours read neighbouring elements of the right factor.
  int sums = kGroupSize / LANES;
  bool along_depth = p.b_depth == 1;
  int lane = along_depth ? THREAD % LANES : THREAD / sums;
  int index = GROUP * sums + (along_depth ? THREAD / LANES : THREAD % sums);
  int line = index / p.columns;
  int plane = line / p.rows;
  int row = line - plane * p.rows;
  int column = index - line * p.columns;
  Factor sum = Factor(0);
  if (plane < p.planes) {
    enter_plane(plane);
    sum = part_of_sum(row, column, lane);
  }
#if !CONV
  totals[THREAD] = sum;
  barrier();
  for (int i = lane == 0 ? 1 : LANES; i < LANES; ++i) sum += totals[THREAD + i * (along_depth ? 1 : sums)];
#endif
  int offset = lane == 0 && plane < p.planes ? out_offset(column_at(column)) : -1;
  int at = out_first + row * OUT_ROW + offset;
  if (offset >= 0) results[at] = finished(row, column, at, sum);
}
