#pragma once

#include <span>
#include <string>
#include <string_view>

namespace whimbrel::server {

bool is_utf8(std::string_view text);
/// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view text);
/// Appends the text as a quoted JSON string, made valid UTF-8.
void append_json_string(std::string& out, std::string_view text);
/// With each control character but the line feed spelt out, so that it cannot steer a terminal.
std::string without_controls(std::string_view text);

/// Drops a UTF-8 byte-order mark. Throws InvalidArgument for that of UTF-16.
std::string_view without_byte_order_mark(std::string_view text);

bool equal_ignoring_case(std::string_view a, std::string_view b);

struct Nearest {
  std::string_view word;
  /// The letters that must be added, dropped or changed.
  size_t distance = SIZE_MAX;
};
Nearest nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace whimbrel::server
