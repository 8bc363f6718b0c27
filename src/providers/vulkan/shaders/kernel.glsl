// What every shader starts with. The first push constant is always `first_group`, as a long dispatch comes in parts.
#extension GL_EXT_control_flow_attributes : require
#include "codes.inc"

#ifdef GROUP_SIZE_ID
layout(local_size_x_id = GROUP_SIZE_ID) in;
#else
layout(local_size_x = kGroupSize) in;
#endif

// A loop of a constant length. Unrolled, it keeps the arrays that it indexes in registers.
#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)

#define GROUP (p.first_group + int(gl_WorkGroupID.x))
#define THREAD int(gl_LocalInvocationID.x)
#define INDEX (GROUP * kGroupSize + THREAD)

// Bytes live four to a word, since 8-bit storage is optional.
uint element_of(uint word, int storage, int index) {
  if (storage == kWord) return word;
  int shift = (index & 3) * 8;
  return storage == kSignedByte ? uint(bitfieldExtract(int(word), shift, 8)) : bitfieldExtract(word, shift, 8);
}

#define LOAD(words, storage, index) element_of(words[(storage) == kWord ? (index) : (index) >> 2], storage, index)

// Other invocations write the word's other bytes.
#define STORE(words, storage, index, value)                              \
  if ((storage) == kWord) {                                              \
    words[index] = value;                                                \
  } else {                                                               \
    atomicAnd(words[(index) >> 2], ~(255u << ((index) & 3) * 8));        \
    atomicOr(words[(index) >> 2], ((value) & 255u) << ((index) & 3) * 8); \
  }

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

// A driver may assume that floats are finite, but not that their bits are.
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }
bool is_finite(float x) { return (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u; }
bool is_lowest(float x) { return floatBitsToUint(x) == 0xff800000u; }

// An integer that rises with x.
int rank_of(float x) { return floatBitsToInt(x) ^ floatBitsToInt(x) >> 31 & 0x7fffffff; }
float larger(float a, float b) { return is_nan(a) || !is_nan(b) && rank_of(a) > rank_of(b) ? a : b; }
float smaller(float a, float b) { return is_nan(a) || !is_nan(b) && rank_of(a) < rank_of(b) ? a : b; }

float logarithm(float x) { return x < 0.0 ? NAN : x == 0.0 ? -INFINITY : is_finite(x) ? log(x) : x; }
float exponential(float x) { return is_nan(x) ? x : x > 88.7228 ? INFINITY : x < -104.0 ? 0.0 : exp(x); }
