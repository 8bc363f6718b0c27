#include "base/fail.h"

#include <array>

// Clang mangles the name of this function of fmt 9 otherwise than GCC, which has built the system's copy.
#if defined(__clang__) && FMT_VERSION / 10000 == 9
#include <fmt/format.h>
template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
#endif

namespace whimbrel {
namespace {

// The length of the well-formed UTF-8 sequence of two or more bytes that starts `text`, or 0.
size_t multibyte_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3fU);
  }
  constexpr std::array<uint32_t, 5> kSmallestPrintable{0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return code < kSmallestPrintable[length] || code > 0x10ffff || surrogate ? 0 : length;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    const size_t length = byte >= 0x20 && byte < 0x7f ? 1 : multibyte_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", byte);
    result += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

Error::Error(ErrorCode code, const std::string& message) : std::runtime_error(printable(message)), code_(code) {}

std::string_view to_string(ErrorCode code) {
  constexpr std::array<std::string_view, 13> kNames{"InvalidModel",
                                                    "InvalidArgument",
                                                    "UnsupportedOperator",
                                                    "LimitExceeded",
                                                    "IntegrityError",
                                                    "ProviderUnavailable",
                                                    "RuntimeUnavailable",
                                                    "DeviceError",
                                                    "OutOfMemory",
                                                    "Cancelled",
                                                    "Closed",
                                                    "QueueFull",
                                                    "Internal"};
  const auto index = static_cast<size_t>(code) - 1;
  return index < kNames.size() ? kNames[index] : "Unknown";
}

void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

}  // namespace whimbrel
