#version 450
#extension GL_GOOGLE_include_directive : require
// Products of matrices, and with CONV convolutions, whose filters are the rows and whose positions are the columns.
// With INTEGER the elements are words of four unsigned codes, and the sums exact. With TILED a group shares a tile's
// factors, and otherwise each invocation has one sum, which suits products of a few rows.
#include "kernel.glsl"
#include "activations.glsl"

layout(constant_id = 0) const bool kTransposed = false;
layout(constant_id = 1) const int kActivation = kIdentity;
layout(constant_id = 2) const float kAlpha = 0.0;
layout(constant_id = 3) const float kBeta = 0.0;

layout(push_constant) uniform Sizes {
  int first_group, planes, rows, columns;
  int depth, depth_begin, depth_end;  // A deep product comes in parts, which add to the output.
  int a_row, a_depth, b_depth, flags, a_zeros, b_zeros;
#if CONV
  int groups, sizes[3], counts[3], window[3], strides[3], dilations[3], pads[3];
#else
  float factor;
  int b_column, out_row, out_column, inner_planes, repeats;
  int a_plane[3], b_plane[3], out_plane[3];  // The start, and the steps along two axes.
#endif
} p;

#if INTEGER
#define Factor uint
#define Factors uvec4
#define Sum int
#define Sums ivec4
layout(binding = 3) readonly buffer AZeros { uint a_zeros[]; };
layout(binding = 4) readonly buffer BZeros { uint b_zeros[]; };
#else
#define Factor float
#define Factors vec4
#define Sum float
#define Sums vec4
layout(binding = 3) readonly buffer Scales { float scales[]; };
layout(binding = 4) readonly buffer Biases { float biases[]; };
layout(binding = 5) readonly buffer Residual { float residual[]; };
#endif
layout(binding = 0) buffer Out { Sum results[]; };
layout(binding = 1) readonly buffer A { Factor a[]; };
layout(binding = 2) readonly buffer B { Factor b[]; };

int a_first, b_first, out_first;
// Of the plane's first row and column, among all that have a zero point, a scale or a bias.
int first_row = 0, first_column = 0;

bool has(int flag) { return (p.flags & flag) != 0; }

#if CONV
#define AXES(list) ivec3(p.list[0], p.list[1], p.list[2])
#define Column ivec3
#define OUT_ROW (p.counts[0] * p.counts[1] * p.counts[2])
#define TAPS (p.window[0] * p.window[1] * p.window[2])

// A transposed convolution has a plane for each remainder of a position by the strides. Within one, all positions use
// the same taps, so no tile multiplies by the zeros between the inputs.
ivec3 phase = ivec3(0), phases = ivec3(1), tap = ivec3(0, 0, -1), reach;

ivec3 unflatten(int index, ivec3 sizes) {
  int rows = index / sizes.z;
  int slices = rows / sizes.y;
  return ivec3(slices, rows - slices * sizes.y, index - rows * sizes.z);
}

int flatten(ivec3 place, ivec3 sizes) {
  bool inside = all(greaterThanEqual(place, ivec3(0))) && all(lessThan(place, sizes));
  return inside ? (place.x * sizes.y + place.y) * sizes.z + place.z : -1;
}

void enter_plane(int plane) {
  if (kTransposed) {
    phases = min(AXES(strides), AXES(counts));
    int count = phases.x * phases.y * phases.z;
    phase = unflatten(plane % count, phases);
    plane /= count;
  }
  first_row = plane % p.groups * p.rows;
  a_first = first_row * p.depth * TAPS;
  b_first = plane * p.depth * p.b_depth;
  out_first = plane * p.rows * OUT_ROW;
}

Column column_at(int index) { return unflatten(index, (AXES(counts) + phases - 1) / phases); }

// Moves on to the next tap, and says whether it bears on this plane.
bool enter_tap() {
  if (++tap.z == p.window[2]) tap = tap.y + 1 == p.window[1] ? ivec3(tap.x + 1, 0, 0) : ivec3(tap.x, tap.y + 1, 0);
  reach = tap * AXES(dilations) - AXES(pads);
  if (!kTransposed) return true;
  ivec3 distance = phase - reach;
  reach = sign(distance) * (abs(distance) / AXES(strides));
  return reach * AXES(strides) == distance;
}

// These give -1 outside the tensor.
int b_offset(Column column) { return flatten((kTransposed ? column : column * AXES(strides)) + reach, AXES(sizes)); }
int out_offset(Column column) { return flatten(column * phases + phase, AXES(counts)); }
#else
#define Column int
#define OUT_ROW p.out_row
#define TAPS 1

void enter_plane(int plane) {
  int outer = plane / p.inner_planes;
  int inner = plane - outer * p.inner_planes;
  a_first = p.a_plane[0] + outer * p.a_plane[1] + inner * p.a_plane[2];
  b_first = p.b_plane[0] + outer * p.b_plane[1] + inner / p.repeats * p.b_plane[2];
  out_first = p.out_plane[0] + outer * p.out_plane[1] + inner * p.out_plane[2];
#if INTEGER
  first_row = a_first / max(p.depth, 1);
  first_column = b_first / max(p.depth, 1);
#endif
}

Column column_at(int index) { return index; }
bool enter_tap() { return true; }
int b_offset(Column column) { return column < p.columns ? column * p.b_column : -1; }
int out_offset(Column column) { return column < p.columns ? column * p.out_column : -1; }
#endif

#if INTEGER
int a_zero(int row) {
  int at = (first_row + row) % max(p.a_zeros, 1);
  return (p.a_zeros > 0 ? int(LOAD(a_zeros, kUnsignedByte, at)) : 0) ^ (has(kSignedA) ? 128 : 0);
}

int b_zero(int column) {
  int at = (first_column + column) % max(p.b_zeros, 1);
  return (p.b_zeros > 0 ? int(LOAD(b_zeros, kUnsignedByte, at)) : 0) ^ (has(kSignedB) ? 128 : 0);
}

Factor padding(int zero) { return uint(zero) * 0x01010101u; }

#define TERM(x, x_zero, y, y_zero, Y, shift) (int(x >> shift & 255u) - x_zero) * (Y(y >> shift & 255u) - y_zero)
#define PRODUCT(x, x_zero, y, y_zero, Y)                                  \
  (TERM(x, x_zero, y, y_zero, Y, 0) + TERM(x, x_zero, y, y_zero, Y, 8) + \
   TERM(x, x_zero, y, y_zero, Y, 16) + TERM(x, x_zero, y, y_zero, Y, 24))
#else
int a_zero(int row) { return 0; }
int b_zero(int column) { return 0; }
Factor padding(int zero) { return 0.0; }

#define PRODUCT(x, x_zero, y, y_zero, Y) (x * y)
#endif

void store(int row, int column, int offset, Sum sum) {
  if (row >= p.rows || offset < 0) return;
  int at = out_first + row * OUT_ROW + offset;
  if (p.depth_begin > 0) sum += results[at];
#if !INTEGER
  if (p.depth_end == p.depth) {
#if CONV
    int channel = first_row + row;
#else
    int channel = column;
    sum *= p.factor;
#endif
    if (has(kHasScale)) sum *= scales[channel];
    if (has(kHasBias)) sum += biases[channel];
    if (has(kHasResidual)) sum += residual[at];
    sum = activate(kActivation, sum, kAlpha, kBeta);
  }
#endif
  results[at] = sum;
}

#if TILED
// An invocation sums 8 rows by 4 columns. The tiles hold four rows or columns to a vector, 16 vectors to a depth.
const int kDepth = 16;
shared Factors a_tile[kDepth * 17];  // The spare vector keeps the depths in different banks.
shared Factors b_tile[kDepth * 16];

Factors load_a(int row, int k, int tap_index) {
  ivec4 at = a_first + min(row + ivec4(0, 1, 2, 3), p.rows - 1) * p.a_row + k * p.a_depth + tap_index;
  return Factors(a[at.x], a[at.y], a[at.z], a[at.w]);
}

Factors load_b(ivec4 offsets, int k, Factor outside) {
  ivec4 at = b_first + k * p.b_depth + max(offsets, 0);
  Factors inside = Factors(b[at.x], b[at.y], b[at.z], b[at.w]);
  return Factors(offsets.x < 0 ? outside : inside.x, offsets.y < 0 ? outside : inside.y,
                 offsets.z < 0 ? outside : inside.z, offsets.w < 0 ? outside : inside.w);
}

#define FOUR(function, first) function(first), function(first + 1), function(first + 2), function(first + 3)
#define EACH_COLUMN(of) ivec4(of(columns[0]), of(columns[1]), of(columns[2]), of(columns[3]))
#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7)
#define CLEAR(r) sums[r] = Sums(0);
#define ACCUMULATE(r) sums[r] += PRODUCT(left[r / 4][r % 4], row_zeros[r], right, column_zeros, Sums);

void main() {
  int across = (p.columns + kTile - 1) / kTile;
  int down = (p.rows + kTile - 1) / kTile;
  enter_plane(GROUP / across / down);
  int x = THREAD & 15;
  int y = THREAD >> 4;
  int top = GROUP / across % down * kTile;
  int row = top + y * 8;
  int column = GROUP % across * kTile + x * 4;
  Column columns[4] = Column[](FOUR(column_at, column));
  int row_zeros[8] = int[](FOUR(a_zero, row), FOUR(a_zero, row + 4));
  ivec4 column_zeros = ivec4(FOUR(b_zero, column));
  Factor outside = padding(column_zeros.x);
  Sums sums[8];
  EACH_ROW(CLEAR)

  for (int tap_index = 0; tap_index < TAPS; ++tap_index) {
    if (!enter_tap()) continue;
    ivec4 offsets = EACH_COLUMN(b_offset);
    for (int first = p.depth_begin; first < p.depth_end; first += kDepth) {
      int deep = min(kDepth, p.depth_end - first);
      int quad = top + y * 4;
      if (x < deep && quad < p.rows) a_tile[x * 17 + y] = load_a(quad, first + x, tap_index);
      if (x < deep && quad + 32 < p.rows) a_tile[x * 17 + y + 8] = load_a(quad + 32, first + x, tap_index);
      if (y < deep) b_tile[y * 16 + x] = load_b(offsets, first + y, outside);
      if (y + 8 < deep) b_tile[(y + 8) * 16 + x] = load_b(offsets, first + y + 8, outside);
      barrier();
      for (int k = row < p.rows && column < p.columns ? 0 : deep; k < deep; ++k) {
        Factors left[2] = Factors[](a_tile[k * 17 + y * 2], a_tile[k * 17 + y * 2 + 1]);
        Factors right = b_tile[k * 16 + x];
        EACH_ROW(ACCUMULATE)
      }
      barrier();
    }
  }

  // The sums move up a row at a time, since an index that varies would take them out of the registers.
  ivec4 offsets = EACH_COLUMN(out_offset);
  for (int r = row; r < min(row + 8, p.rows); ++r) {
    store(r, column, offsets.x, sums[0].x);
    store(r, column + 1, offsets.y, sums[0].y);
    store(r, column + 2, offsets.z, sums[0].z);
    store(r, column + 3, offsets.w, sums[0].w);
    sums = Sums[](sums[1], sums[2], sums[3], sums[4], sums[5], sums[6], sums[7], sums[7]);
  }
}
#else
void main() {
  int line = INDEX / p.columns;
  int plane = line / p.rows;
  if (plane >= p.planes) return;
  enter_plane(plane);
  int row = line - plane * p.rows;
  int column = INDEX - line * p.columns;
  Column place = column_at(column);
  int row_zero = a_zero(row);
  int column_zero = b_zero(column);
  Sum sum = Sum(0);
  for (int tap_index = 0; tap_index < TAPS; ++tap_index) {
    int offset = enter_tap() ? b_offset(place) : -1;
    for (int k = offset < 0 ? p.depth_end : p.depth_begin; k < p.depth_end; ++k) {
      Factor left = a[a_first + row * p.a_row + k * p.a_depth + tap_index];
      Factor right = b[b_first + k * p.b_depth + offset];
      sum += PRODUCT(left, row_zero, right, column_zero, Sum);
    }
  }
  store(row, column, out_offset(place), sum);
}
#endif
