#version 450
#extension GL_GOOGLE_include_directive : require
// Softmax and the normalizations of whole rows, in one dispatch. A group shares a row, or with `is_short` each
// invocation has its own. With SUBGROUPS, of whatever size, only one invocation of each writes to shared memory.
#if SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif
#define GROUP_SIZE_ID 1
#include "kernel.glsl"
#include "rounding.glsl"

layout(constant_id = 0) const int kKind = kSoftmax;

layout(push_constant) uniform Sizes {
  int first_group, rows, width, is_short, flags;
  float epsilon;
} p;

layout(binding = 0) writeonly buffer Out { float results[]; };
layout(binding = 1) readonly buffer In { float values[]; };
layout(binding = 2) readonly buffer Scales { float scales[]; };
layout(binding = 3) readonly buffer Biases { float biases[]; };

shared float parts[gl_WorkGroupSize.x];

// The sum or the maximum of what the invocations of a row have.
float across_row(float own, bool is_sum) {
  if (p.is_short != 0) return own;
#if SUBGROUPS
  own = is_sum ? subgroupAdd(own) : subgroupMax(own);
  if (subgroupElect()) parts[gl_SubgroupID] = own;
  int count = int(gl_NumSubgroups);
#else
  parts[THREAD] = own;
  int count = int(gl_WorkGroupSize.x);
#endif
  barrier();
  float total = parts[0];
  for (int i = 1; i < count; ++i) total = is_sum ? total + parts[i] : larger(total, parts[i]);
  barrier();
  return total;
}

void main() {
  int invocations = int(gl_WorkGroupSize.x);
  int row = p.is_short != 0 ? GROUP * invocations + THREAD : GROUP;
  int begin = row >= p.rows ? p.width : p.is_short != 0 ? 0 : THREAD;
  int step = p.is_short != 0 ? 1 : invocations;
  int first = row * p.width;
#define OWN(i) for (int i = begin; i < p.width; i += step)

  float total = 0.0;
  if (kKind == kSoftmax) {
    // A NaN that the maximum drops still reaches the sum.
    float top = -INFINITY;
    OWN(i) top = larger(top, values[first + i]);
    top = across_row(top, false);
    OWN(i) total += exponential(values[first + i] - top);
    total = across_row(total, true);
    OWN(i) results[first + i] = rounded_quotient(exponential(values[first + i] - top), total);
    return;
  }
  float mean = 0.0;
  if (kKind == kLayerNorm) {
    OWN(i) mean += values[first + i];
    mean = rounded_quotient(across_row(mean, true), float(p.width));
  }
  OWN(i) total += (values[first + i] - mean) * (values[first + i] - mean);
  float inverse_deviation = 1.0 / square_root(across_row(total, true) / float(p.width) + p.epsilon);
  OWN(i) {
    float value = (values[first + i] - mean) * inverse_deviation;
    if ((p.flags & kHasScale) != 0) value *= scales[i];
    if ((p.flags & kHasBias) != 0) value += biases[i];
    results[first + i] = value;
  }
}
