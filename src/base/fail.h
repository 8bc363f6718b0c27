#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "support/text.h"
#include "whimbrel/element_type.h"
#include "whimbrel/error.h"
#include "whimbrel/shape.h"

namespace whimbrel {

[[noreturn, gnu::cold]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(code, format, fmt::make_format_args(args...));
}

// Lets fmt print any type that has a to_string.
struct FormatAsText {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }

  template <class T, class Context>
  auto format(const T& value, Context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace whimbrel

template <>
struct fmt::formatter<whimbrel::Shape> : whimbrel::FormatAsText {};
template <>
struct fmt::formatter<whimbrel::ElementType> : whimbrel::FormatAsText {};
