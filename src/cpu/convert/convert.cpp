#include "cpu/convert/convert.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "base/element_type.h"
#include "base/fail.h"
#include "cpu/convert/convert_kernels.h"
#include "cpu/convert/number_types.h"
#include "cpu/convert/packed.h"
#include "cpu/move/walk.h"

namespace whimbrel::cpu {
namespace {

bool is_native(ElementType type) { return cast_span(type, type) != nullptr; }
bool is_signed_packed(ElementType type) { return type == ElementType::Int4 || type == ElementType::Int2; }

template <class T>
bool parse_all(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size()) return false;
  if constexpr (std::is_floating_point_v<T>) {
    if (error == std::errc::result_out_of_range) {
      const bool tiny = text.find("e-") != text.npos || text.find("E-") != text.npos;
      value = (text[0] == '-' ? -1 : 1) * (tiny ? 0 : std::numeric_limits<T>::infinity());
      return true;
    }
  }
  return error == std::errc();
}

template <class Wide>
Wide parse(const std::string& original) {
  std::string_view text = original;
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (Wide value{}; parse_all(text, value)) return value;
  if (uint64_t value = 0; parse_all(text, value)) return static_cast<Wide>(value);
  if (double value = 0; parse_all(text, value)) return convert_number<Wide>(value);
  fail(ErrorCode::InvalidArgument, "the string '{}' is not a number", original.substr(0, 80));
}

template <class Wide>
std::string print(Wide value, ElementType from) {
  if constexpr (std::is_integral_v<Wide>) {
    return from == ElementType::UInt64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
  } else {
    if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value > 0 ? "INF" : "-INF";
    // The shortest text that reads back as the same number.
    char text[32];
    return {text, from == ElementType::Float64 ? std::to_chars(text, std::end(text), value).ptr
                                               : std::to_chars(text, std::end(text), static_cast<float>(value)).ptr};
  }
}

struct Conversion {
  const char* source;
  ElementType from;
  char* target;
  ElementType to;
  Rounding rounding;

  // Both start at a whole byte, because `begin` is a multiple of 8 for a packed type.
  const char* source_at(int64_t begin) const { return source + begin * bit_width(from) / 8; }
  char* target_at(int64_t begin) const { return target + begin * bit_width(to) / 8; }

  template <class Wide>
  void read(int64_t begin, Wide* values, int64_t count) const {
    if (is_native(from)) return cast_span(from, kElementType<Wide>)(source_at(begin), values, count);
    const int bits = bit_width(from);
    const bool floating = is_floating(from);
    const int64_t sign = is_signed_packed(from) ? int64_t{1} << (bits - 1) : 0;
    for (int64_t i = 0; i < count; ++i) {
      if (from == ElementType::String) {
        values[i] = parse<Wide>(reinterpret_cast<const std::string*>(source)[begin + i]);
        continue;
      }
      const uint32_t code = read_packed(source, begin + i, bits);
      values[i] = floating ? convert_number<Wide>(decode_small_float(from, code)) : Wide((code ^ sign) - sign);
    }
  }

  template <class Wide>
  void write(int64_t begin, const Wide* values, int64_t count) const {
    if (is_native(to)) return cast_span(kElementType<Wide>, to)(values, target_at(begin), count);
    const int bits = bit_width(to);
    const bool floating = is_floating(to);
    const int lowest = is_signed_packed(to) ? -(1 << (bits - 1)) : 0;
    for (int64_t i = 0; i < count; ++i) {
      if (to == ElementType::String) {
        reinterpret_cast<std::string*>(target)[begin + i] = print(values[i], from);
        continue;
      }
      const auto value = static_cast<double>(values[i]);
      // A float beyond a packed integer's range gives 0, as in ONNX's reference.
      const bool fits = std::is_integral_v<Wide> || (value > lowest - 1 && value < lowest + (1 << bits));
      write_packed(target, begin + i, bits,
                   floating ? encode_small_float(to, value, rounding) : convert_number<uint32_t>(fits ? values[i] : 0));
    }
  }

  template <class Wide>
  void through(int64_t begin, int64_t end) const {
    constexpr int64_t kChunk = 256;
    Wide values[kChunk];
    for (; begin < end; begin += kChunk) {
      read(begin, values, std::min(kChunk, end - begin));
      write(begin, values, std::min(kChunk, end - begin));
    }
  }

  // Between a half type and any that C++ has.
  void through_floats(int64_t begin, int64_t end) const {
    constexpr int64_t kChunk = 512;
    float values[kChunk];
    double wide[kChunk];
    for (; begin < end; begin += kChunk) {
      const int64_t count = std::min(kChunk, end - begin);
      // A float32 holds every integer that is finite as a float16.
      if (bit_width(from) <= 16 || (to == ElementType::Float16 && from != ElementType::Float64)) {
        convert_serially(source_at(begin), from, values, ElementType::Float32, count);
      } else {
        read(begin, wide, count);
        round_to_odd(wide, values, count);
      }
      convert_serially(values, ElementType::Float32, target_at(begin), to, count);
    }
  }

  void run(int64_t begin, int64_t end) const {
    const bool has_float = from == ElementType::Float32 || to == ElementType::Float32;
    if (!has_float && (is_half(from) ? is_native(to) : is_half(to) && is_native(from)))
      return through_floats(begin, end);
    begin += convert_vectors(source_at(begin), from, target_at(begin), to, end - begin);
    if (const CastSpan loop = cast_span(from, to)) return loop(source_at(begin), target_at(begin), end - begin);
    // A double holds every value but a large integer's, which matters only where the result is exact.
    const auto is_exact = [](ElementType type) { return is_integer(type) || type == ElementType::String; };
    return is_exact(from) && is_exact(to) ? through<int64_t>(begin, end) : through<double>(begin, end);
  }
};

void refuse_complex(ElementType from, ElementType to) {
  for (const ElementType type : {from, to}) {
    if (type == ElementType::Complex64 || type == ElementType::Complex128) {
      fail(ErrorCode::InvalidModel, "type {} cannot be converted to {}", from, to);
    }
  }
}

}  // namespace

void convert(const void* source, ElementType from, void* target, ElementType to, int64_t count, const Compute& compute,
             Rounding rounding) {
  if (count == 0) return;
  if (from == to && to == ElementType::String) {
    std::copy_n(static_cast<const std::string*>(source), count, static_cast<std::string*>(target));
    return;
  }
  if (from == to) {
    std::memcpy(target, source, storage_bytes(to, count));
    return;
  }
  refuse_complex(from, to);
  const Conversion conversion{static_cast<const char*>(source), from, static_cast<char*>(target), to, rounding};
  const int64_t grain = from == ElementType::String || to == ElementType::String ? kStringGrain : kStreamGrain;
  compute.parallel_ranges(count, grain, [&](int64_t begin, int64_t end, int) { conversion.run(begin, end); });
  clear_padding(target, count, bit_width(to));
}

void convert_serially(const void* source, ElementType from, void* target, ElementType to, int64_t count) {
  refuse_complex(from, to);
  Conversion{static_cast<const char*>(source), from, static_cast<char*>(target), to, {}}.run(0, count);
  clear_padding(target, count, bit_width(to));
}

bool narrow_exactly(const float* floats, uint16_t* halves, ElementType type, int64_t count) {
  constexpr int64_t kPiece = 1024;
  float values[kPiece];
  for (int64_t done = 0; done < count; done += kPiece) {
    const int64_t length = std::min(kPiece, count - done);
    convert_serially(floats + done, ElementType::Float32, halves + done, type, length);
    convert_serially(halves + done, type, values, ElementType::Float32, length);
    if (std::memcmp(values, floats + done, length * sizeof(float)) != 0) return false;
  }
  return true;
}

}  // namespace whimbrel::cpu
