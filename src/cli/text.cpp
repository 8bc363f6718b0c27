#include "cli/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "cli/reject.h"

namespace whimbrel::cli {
namespace {

bool is_character(char32_t code) { return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF); }

int continuation_bytes(char32_t code) { return code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3; }

/// Removes the first character, unless the text does not begin with one.
std::optional<char32_t> take_character(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const int ones = std::countl_one(lead);
  const size_t length = std::max(ones, 1);
  if (ones == 1 || ones > 4 || length > text.size()) return std::nullopt;
  char32_t code = lead & (0x7F >> ones);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3F);
  }
  if (!is_character(code) || continuation_bytes(code) != length - 1) return std::nullopt;
  text.remove_prefix(length);
  return code;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view before = text;
    const std::optional<char32_t> code = take_character(text);
    if (!code) text.remove_prefix(1);
    const bool harmless = code && *code >= 0x20 && (*code < 0x7F || *code >= 0xA0);
    for (const char byte : before.substr(0, before.size() - text.size())) {
      result += harmless ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
  }
  return result;
}

void print_table(const std::vector<std::vector<std::string>>& rows, size_t first_numeric) {
  // One very long name is not to push every other row aside.
  constexpr size_t kWidestColumn = 64;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(row[i].size(), widths[i], kWidestColumn);
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += fmt::format(fmt::runtime(i < first_numeric ? "  {:<{}}" : "  {:>{}}"), printable(row[i]), widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

// The library escapes only the controls of ASCII, and a terminal obeys others too.
std::string json_text(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n"; }

std::optional<std::u32string> decode_utf8(std::string_view text) {
  std::u32string result;
  while (!text.empty()) {
    const std::optional<char32_t> code = take_character(text);
    if (!code) return std::nullopt;
    result += *code;
  }
  return result;
}

std::string encode_utf8(std::u32string_view text) {
  constexpr std::array<char32_t, 4> kLeads{0x00, 0xC0, 0xE0, 0xF0};
  std::string result;
  for (const char32_t code : text) {
    if (!is_character(code)) reject("U+{:X} is not a character", static_cast<uint32_t>(code));
    const int count = continuation_bytes(code);
    result += static_cast<char>(kLeads[count] | code >> (6 * count));
    for (int i = count - 1; i >= 0; --i) result += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  }
  return result;
}

}  // namespace whimbrel::cli
