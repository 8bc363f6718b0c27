#include "base/element_type.h"

#include <array>

#include "base/fail.h"

namespace whimbrel {
namespace {

enum class Family { Other, Floating, Integer };

struct Traits {
  std::string_view name;
  std::string_view onnx_name;
  int bits;
  Family family;
};

// Indexed by ElementType.
constexpr std::array<Traits, 29> kTraits{{
    {"undefined", "undefined", 0, Family::Other},
    {"float32", "float", 32, Family::Floating},
    {"uint8", "uint8", 8, Family::Integer},
    {"int8", "int8", 8, Family::Integer},
    {"uint16", "uint16", 16, Family::Integer},
    {"int16", "int16", 16, Family::Integer},
    {"int32", "int32", 32, Family::Integer},
    {"int64", "int64", 64, Family::Integer},
    {"string", "string", 8 * sizeof(std::string), Family::Other},
    {"bool", "bool", 8, Family::Other},
    {"float16", "float16", 16, Family::Floating},
    {"float64", "double", 64, Family::Floating},
    {"uint32", "uint32", 32, Family::Integer},
    {"uint64", "uint64", 64, Family::Integer},
    {"complex64", "complex64", 64, Family::Other},
    {"complex128", "complex128", 128, Family::Other},
    {"bfloat16", "bfloat16", 16, Family::Floating},
    {"float8_e4m3fn", "float8e4m3fn", 8, Family::Floating},
    {"float8_e4m3fnuz", "float8e4m3fnuz", 8, Family::Floating},
    {"float8_e5m2", "float8e5m2", 8, Family::Floating},
    {"float8_e5m2fnuz", "float8e5m2fnuz", 8, Family::Floating},
    {"uint4", "uint4", 4, Family::Integer},
    {"int4", "int4", 4, Family::Integer},
    {"float4_e2m1fn", "float4e2m1", 4, Family::Floating},
    {"float8_e8m0fnu", "float8e8m0", 8, Family::Floating},
    {"uint2", "uint2", 2, Family::Integer},
    {"int2", "int2", 2, Family::Integer},
    {"float6_e2m3fn", "float6e2m3", 6, Family::Floating},
    {"float6_e3m2fn", "float6e3m2", 6, Family::Floating},
}};

const Traits& traits(ElementType type) {
  const auto index = static_cast<size_t>(type);
  return kTraits[index < kTraits.size() ? index : 0];
}

}  // namespace

std::string_view to_string(ElementType type) { return traits(type).name; }
std::string_view onnx_name(ElementType type) { return traits(type).onnx_name; }
int bit_width(ElementType type) { return traits(type).bits; }
bool is_floating(ElementType type) { return traits(type).family == Family::Floating; }
bool is_integer(ElementType type) { return traits(type).family == Family::Integer; }

size_t element_size(ElementType type) {
  const int bits = bit_width(type);
  if (bits < 8) fail(ErrorCode::UnsupportedOperator, "type {} is not supported here", type);
  return static_cast<size_t>(bits) / 8;
}

size_t storage_bytes(ElementType type, int64_t count) {
  int64_t bits = 0;
  if (__builtin_mul_overflow(count, bit_width(type), &bits)) {
    fail(ErrorCode::LimitExceeded, "{} elements of type {} are more than memory can address", count, type);
  }
  return (static_cast<size_t>(bits) + 7) / 8;
}

}  // namespace whimbrel
