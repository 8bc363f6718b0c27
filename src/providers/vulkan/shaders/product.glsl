// Where the factors and the results of a product lie, and what follows its sums.
//   CONV     a convolution, whose filters are the rows and whose positions are the columns
//   INTEGER  the elements are words of four unsigned codes, and the sums exact; DOT has an instruction for those
//   BLOCKS   the right factor is narrow codes, with a scale for each block of a column
#if DOT
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "kernel.glsl"
#include "activations.glsl"

layout(constant_id = 0) const bool kTransposed = false;
layout(constant_id = 1) const int kActivation = kIdentity;
layout(constant_id = 2) const float kAlpha = 0.0;
layout(constant_id = 3) const float kBeta = 0.0;
layout(constant_id = 4) const int kBits = 4;
layout(constant_id = 5) const int kBlock = 32;

layout(push_constant) uniform Sizes {
  int first_group, planes, rows, columns;
  int depth, depth_begin, depth_end;  // A deep product comes in parts, which add to the output.
  int a_row, a_depth, b_depth, flags, a_zeros, b_zeros;
#if CONV
  int groups, sizes[3], counts[3], window[3], strides[3], dilations[3], pads[3];
#else
  float factor;
  int b_column, out_row, out_column, inner_planes;
  int a_plane[3], b_plane[3], out_plane[3];  // The start, and the steps along two axes.
  int lanes;  // Of a narrow product.
  int zero_step;  // With BLOCKS: 0 if there is one zero point for all.
#endif
} p;

#if INTEGER
#define Factor uint
#define Factors uvec4
layout(binding = 3) readonly buffer AZeros { uint a_zeros[]; };
layout(binding = 4) readonly buffer BZeros { uint b_zeros[]; };
#else
#define Factor float
#define Factors vec4
layout(binding = 3) readonly buffer Scales { float scales[]; };
layout(binding = 4) readonly buffer Biases { float biases[]; };
layout(binding = 5) readonly buffer Residual { float residual[]; };
#endif
layout(binding = 0) buffer Out { Factor results[]; };
layout(binding = 1) readonly buffer A { Factor a[]; };
#if BLOCKS
// The words of each column, then the scales of each column, then the zero points.
layout(binding = 2) readonly buffer B { uint b[]; };
#else
layout(binding = 2) readonly buffer B { Factor b[]; };
#endif

int a_first, b_first, out_first;
// Of the plane's first row and column, among all that have a zero point, a scale or a bias.
int first_row = 0, first_column = 0;

bool has(int flag) { return (p.flags & flag) != 0; }

#if CONV
#define AXES(list) ivec3(p.list[0], p.list[1], p.list[2])
#define Column ivec3
#define OUT_ROW (p.counts[0] * p.counts[1] * p.counts[2])
#define TAPS (p.window[0] * p.window[1] * p.window[2])
// Packed filters are [taps, depth, filters].
#define A_TAP (has(kPackedFilters) ? p.depth * p.a_depth : 1)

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
  a_first = has(kPackedFilters) ? first_row : first_row * p.depth * TAPS;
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
#define A_TAP 0

void enter_plane(int plane) {
  int outer = plane / p.inner_planes;
  int inner = plane - outer * p.inner_planes;
  a_first = p.a_plane[0] + outer * p.a_plane[1] + inner * p.a_plane[2];
  b_first = p.b_plane[0] + outer * p.b_plane[1] + inner * p.b_plane[2];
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
// Sums wrap around, as those of int32 do.
uint a_zero(int row) {
  int at = (first_row + row) % max(p.a_zeros, 1);
  return (p.a_zeros > 0 ? LOAD(a_zeros, kUnsignedByte, at) : 0u) ^ (has(kSignedA) ? 128u : 0u);
}

uint b_zero(int column) {
  int at = (first_column + column) % max(p.b_zeros, 1);
  return (p.b_zeros > 0 ? LOAD(b_zeros, kUnsignedByte, at) : 0u) ^ (has(kSignedB) ? 128u : 0u);
}

const uint kOnes = 0x01010101u;

#if DOT
// OpUDot, with the capabilities DotProduct and DotProductInput4x8BitPacked.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6019, 6018], id = 4451)
uint packed_dot(uint x, uint y, spirv_literal int format);
uint times(uint x, uint y) { return packed_dot(x, y, 0); }
#else
uint times(uint x, uint y) {
  const uvec4 kShifts = uvec4(0, 8, 16, 24);
  uvec4 terms = (uvec4(x) >> kShifts & 255u) * (uvec4(y) >> kShifts & 255u);
  return terms.x + terms.y + terms.z + terms.w;
}
#endif

uvec4 times(uint x, uvec4 y) { return uvec4(times(x, y.x), times(x, y.y), times(x, y.z), times(x, y.w)); }

// The sum of (x - x_zero) * (y - y_zero) over so many words, from those of x * y, of x and of y.
#define CENTRED(products, words, x_sum, x_zero, y_sum, y_zero) \
  (products - x_sum * y_zero - x_zero * y_sum + 4u * uint(words) * x_zero * y_zero)
#endif

#if BLOCKS
// The weights from k on, which is a multiple of four.
vec4 four_weights(int column, int k) {
  int blocks = (p.depth + kBlock - 1) / kBlock;
  int words = blocks * (kBlock * kBits / 32);
  int block = column * blocks + k / kBlock;
  uint word = b[column * words + (k * kBits >> 5)] >> (k * kBits & 31);
  vec4 codes;
  EACH(i, 4) codes[i] = float(bitfieldExtract(word, i * kBits, kBits));
  float zero = uintBitsToFloat(b[p.columns * (words + blocks) + block * p.zero_step]);
  return (codes - zero) * uintBitsToFloat(b[p.columns * words + block]);
}
#endif

// What is stored at `at` for a sum.
Factor finished(int row, int column, int at, Factor sum) {
  if (p.depth_begin > 0) sum += results[at];
#if !INTEGER
  if (p.depth_end < p.depth) return sum;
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
#endif
  return sum;
}
