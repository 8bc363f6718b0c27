#version 450
#extension GL_GOOGLE_include_directive : require
// A group computes a square tile of a product, a few depths at a step. In each step every invocation brings 4 lines
// (rows or columns) by 4 depths of each factor to shared memory, having loaded them while the last step was summed.
//   HALF         the factors are rounded to float16, and so are the sums within a step
//   COOPERATIVE  with HALF: subgroups multiply as matrices, and sum in float32
#if HALF
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if COOPERATIVE
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#endif
#define GROUP_SIZE_ID 6
#include "product.glsl"

layout(constant_id = 7) const int kTile = 64;
layout(constant_id = 8) const int kDepth = 16;  // 16 * invocations / kTile.
// Whether four elements are loaded and stored at once, where they are aligned.
layout(constant_id = 9) const bool kVectors = true;

const int kQuads = kTile / 4;
#if COOPERATIVE
const int kStride = kQuads + 2;  // Keeps the rows of a matrix in different banks.
#else
const int kStride = kQuads;
#endif
#if HALF
#define Stored f16vec4
#else
#define Stored Factors
#endif
// [depth, line]
shared Stored a_tile[kDepth * kStride];
shared Stored b_tile[kDepth * kStride];

layout(binding = 0) buffer OutVectors { Factors result_vectors[]; };
layout(binding = 1) readonly buffer AVectors { Factors a_vectors[]; };
layout(binding = 2) readonly buffer BVectors { Factors b_vectors[]; };

const ivec4 kFour = ivec4(0, 1, 2, 3);
#define FOUR(function, first) function(first), function(first + 1), function(first + 2), function(first + 3)
#define OUT_OFFSET(column) out_offset(column_at(column))

// Four depths from k on of the lines at these offsets. A line at -1 is `outside`, and a depth past the end is 0.
#define DEFINE_LOAD(name, scalars, vectors)                                                            \
  void name(int first, ivec4 offsets, int step, int k, Factor outside, out Factors block[4]) {         \
    ivec4 at = first + max(offsets, 0);                                                                \
    ivec4 depths = min(k + kFour, p.depth_end - 1) * step;                                             \
    if (kVectors && step == 1 && k + 4 <= p.depth_end && (at + k & 3) == ivec4(0)) {                   \
      EACH(line, 4) {                                                                                  \
        Factors along = vectors[at[line] + k >> 2];                                                    \
        EACH(i, 4) block[i][line] = along[i];                                                          \
      }                                                                                                \
    } else if (kVectors && at == at.x + kFour && ((at.x | step) & 3) == 0) {                           \
      EACH(i, 4) block[i] = vectors[at.x + depths[i] >> 2];                                            \
    } else {                                                                                           \
      EACH(i, 4) EACH(line, 4) block[i][line] = scalars[at[line] + depths[i]];                         \
    }                                                                                                  \
    EACH(i, 4) {                                                                                       \
      block[i] = mix(block[i], Factors(outside), lessThan(offsets, ivec4(0)));                         \
      block[i] = mix(block[i], Factors(0), bvec4(k + i >= p.depth_end));                               \
    }                                                                                                  \
  }

DEFINE_LOAD(load_a, a, a_vectors)
#if BLOCKS
void load_weights(int column, int k, out vec4 block[4]) {
  EACH(line, 4) {
    vec4 along = four_weights(min(column + line, p.columns - 1), min(k, p.depth_end - 1 & ~3));
    EACH(i, 4) block[i][line] = k + i < p.depth_end ? along[i] : 0.0;
  }
}
#else
DEFINE_LOAD(load_b, b, b_vectors)
#endif

// Four columns of a row.
void store(int row, int column, ivec4 offsets, Factors sums) {
  if (row >= p.rows) return;
  ivec4 at = out_first + row * OUT_ROW + offsets;
  EACH(i, 4) if (offsets[i] >= 0) sums[i] = finished(row, column + i, at[i], sums[i]);
  if (kVectors && offsets.x >= 0 && at == at.x + kFour && (at.x & 3) == 0) {
    result_vectors[at.x >> 2] = sums;
  } else {
    EACH(i, 4) if (offsets[i] >= 0) results[at[i]] = sums[i];
  }
}

#if COOPERATIVE
#include "cooperative_sums.glsl"
#else
#include "register_sums.glsl"
#endif

void main() {
  int across = (p.columns + kTile - 1) / kTile;
  int down = (p.rows + kTile - 1) / kTile;
  enter_plane(GROUP / across / down);
  int top = GROUP / across % down * kTile;
  int left = GROUP % across * kTile;

  // Two neighbours load eight depths together, which is a whole sector of memory where those are consecutive.
  const int kPair = kDepth > 4 ? 2 : 1;
  int quad = THREAD / kPair % kQuads;
  int own_depth = 4 * (THREAD % kPair + THREAD / kPair / kQuads * kPair);
  ivec4 rows = top + 4 * quad + kFour;
  ivec4 a_offsets = mix(ivec4(-1), rows * p.a_row, lessThan(rows, ivec4(p.rows)));
  Column columns[4] = Column[](FOUR(column_at, left + 4 * quad));
#if INTEGER
  Factor padding = b_zero(0) * kOnes;
#else
  Factor padding = 0.0;
#endif

  clear_sums();
  int tap_index = -1;
  int first = p.depth_end;
  ivec4 b_offsets = ivec4(-1);
  // `deep` depths are in shared memory.
  for (int deep = 0;; first += kDepth) {
    if (first >= p.depth_end) {
      for (++tap_index; tap_index < TAPS && !enter_tap();) ++tap_index;
      EACH(i, 4) b_offsets[i] = b_offset(columns[i]);
      first = p.depth_begin;
    }
    bool is_last = tap_index >= TAPS || first >= p.depth_end;
    Factors a_block[4], b_block[4];
    if (!is_last) {
      load_a(a_first + tap_index * A_TAP, a_offsets, p.a_depth, first + own_depth, Factor(0), a_block);
#if BLOCKS
      load_weights(left + 4 * quad, first + own_depth, b_block);
#else
      load_b(b_first, b_offsets, p.b_depth, first + own_depth, padding, b_block);
#endif
    }
    add_to_sums(deep);
    if (is_last) break;
    barrier();
    EACH(i, 4) {
      a_tile[(own_depth + i) * kStride + quad] = Stored(a_block[i]);
      b_tile[(own_depth + i) * kStride + quad] = Stored(b_block[i]);
    }
    deep = min(kDepth, p.depth_end - first);
    barrier();
  }
  store_sums(top, left);
}
