#include "base/fail.h"

#include <array>

// Clang mangles the name of this function of fmt 9 otherwise than GCC, which has built the system's copy.
#if defined(__clang__) && FMT_VERSION / 10000 == 9
#include <fmt/format.h>
template void fmt::detail::vformat_to<char>(buffer<char>&, string_view, format_args, locale_ref);
#endif

namespace whimbrel {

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
