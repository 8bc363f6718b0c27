#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "whimbrel/export.h"

namespace whimbrel {

/// The type of a tensor's elements, numbered as in ONNX. Types narrower than a byte are packed, the first element in
/// the lowest bits. Strings are stored as std::string.
enum class ElementType : std::int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  Complex64 = 14,
  Complex128 = 15,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
};

/// The type's name as NumPy spells it, such as "float32".
WHIMBREL_API std::string_view to_string(ElementType type);

/// The bits that one element takes in memory; 0 for a number that names no type.
WHIMBREL_API int bit_width(ElementType type);

/// The element type that the C++ type T stores, or Undefined.
template <class T>
inline constexpr ElementType kElementType = std::is_same_v<T, float>           ? ElementType::Float32
                                            : std::is_same_v<T, double>        ? ElementType::Float64
                                            : std::is_same_v<T, bool>          ? ElementType::Bool
                                            : std::is_same_v<T, std::int8_t>   ? ElementType::Int8
                                            : std::is_same_v<T, std::int16_t>  ? ElementType::Int16
                                            : std::is_same_v<T, std::int32_t>  ? ElementType::Int32
                                            : std::is_same_v<T, std::int64_t>  ? ElementType::Int64
                                            : std::is_same_v<T, std::uint8_t>  ? ElementType::UInt8
                                            : std::is_same_v<T, std::uint16_t> ? ElementType::UInt16
                                            : std::is_same_v<T, std::uint32_t> ? ElementType::UInt32
                                            : std::is_same_v<T, std::uint64_t> ? ElementType::UInt64
                                            : std::is_same_v<T, std::string>   ? ElementType::String
                                                                               : ElementType::Undefined;

}  // namespace whimbrel
