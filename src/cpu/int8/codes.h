// Conversions between floats and one-byte codes, on the calling thread. Rounding is to the nearest, with ties to even.
#pragma once

#include <cstdint>
#include <limits>

namespace whimbrel::cpu {

// A code stands for (code - zero) * scale.
struct CodeFormat {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;

  // Kernels flip the top bit of a signed code, which makes it an unsigned one with this zero.
  int32_t flip() const { return is_signed ? 128 : 0; }
  int32_t unsigned_zero() const { return zero + flip(); }
};

// It always includes 0.
struct Range {
  float low = 0;
  float high = 0;
};

// Leaves NaN out.
Range find_range(const float* values, int64_t count);

// The same, but an end is NaN if a value is.
Range find_range_or_nan(const float* values, int64_t count);

// The unsigned format that spans a range, as DynamicQuantizeLinear defines it. An infinite range is InvalidArgument.
CodeFormat format_of_range(Range range);

// Saturates. NaN becomes the lowest code.
void quantize(const float* values, void* codes, int64_t count, CodeFormat format);
// Writes signed codes from -127 to 127, and returns their scale. That is NaN unless all values are finite.
float quantize_symmetrically(const float* values, void* codes, int64_t count);
void dequantize(const void* codes, float* values, int64_t count, CodeFormat format);

// out = quantize(clamp(dequantize(a) + dequantize(b))), or the same with their product. `out` may be `a` or `b`.
struct CodeArithmetic {
  CodeFormat a;
  CodeFormat b;
  CodeFormat out;
  bool multiplies = false;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};
void combine_codes(const CodeArithmetic& arithmetic, const void* a, const void* b, void* out, int64_t count);

// out[i] = table[in[i]], for a table of 256 bytes. `out` may be `in`.
void look_up_codes(const uint8_t* table, const uint8_t* in, uint8_t* out, int64_t count);

// How integer products multiply. The number is how many products one 32-bit lane sums in a step.
enum class Dot : uint8_t {
  Words = 2,  // Activations are int16 with their zero taken off, so nothing can saturate.
  Bytes = 4,  // Activations are uint8: for VNNI, and for AVX2 where the weights allow it.
};

constexpr int64_t activation_bytes(Dot dot) { return dot == Dot::Words ? 2 : 1; }

// Writes codes, or floats that it quantizes on the way, as the activations of a product.
void stage_activations(const void* source, bool from_floats, CodeFormat format, Dot dot, void* target, int64_t count);

}  // namespace whimbrel::cpu
