// Appending JSON to a reply.
#pragma once

#include <charconv>
#include <cmath>
#include <string>

#include "server/runtime/refusal.h"
#include "server/runtime/text.h"

namespace whimbrel::server {

// The shortest text that reads back as the same number.
template <class T>
void append(std::string& out, T number) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!std::isfinite(number) || (number == 0 && std::signbit(number))) {
      out += std::isnan(number) ? "NaN" : number == 0 ? "-0.0" : number > 0 ? "Infinity" : "-Infinity";
      return;
    }
  }
  char digits[32];
  out.append(digits, std::to_chars(digits, std::end(digits), number).ptr - digits);
}

inline void append(std::string& out, bool flag) { out += flag ? "true" : "false"; }

inline void append(std::string& out, const std::string& text) {
  if (!is_utf8(text)) reject("an output is not UTF-8, so JSON cannot hold it; ask for it with 'binary_data'");
  append_json_string(out, text);
}

template <class Items, class Write>
void append_array(std::string& out, const Items& items, Write write) {
  out += '[';
  for (const auto& item : items) {
    write(item);
    out += ',';
  }
  if (!items.empty()) out.pop_back();
  out += ']';
}

}  // namespace whimbrel::server
