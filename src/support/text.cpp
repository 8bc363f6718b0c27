#include "support/text.h"

#include <fmt/core.h>
#include <utf8.h>

namespace whimbrel {

std::string printable(std::string_view text) {
  std::string result;
  const auto escape = [&](const char* from, const char* to) {
    for (; from != to; ++from) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(*from));
  };
  const char* end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    for (const char* invalid = utf8::find_invalid(next, end); next != invalid;) {
      const char* start = next;
      const char32_t code = utf8::unchecked::next(next);
      const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
      is_control ? escape(start, next) : static_cast<void>(result.append(start, next));
    }
    if (next == end) break;
    escape(next, next + 1);
    ++next;
  }
  return result;
}

}  // namespace whimbrel
