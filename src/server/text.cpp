#include "server/text.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "server/refusal.h"

namespace whimbrel::server {
namespace {

// The bytes of the first character, or 0 if they are not UTF-8.
size_t character_size(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < size) return 0;
  char32_t code = lead & (0x7f >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  const bool overlong = (size == 3 && code < 0x800) || (size == 4 && code < 0x10000);
  return overlong || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : size;
}

// Writes the control characters of UTF-8 text as JSON does, and a backslash before each of `special`.
void append_escaped(std::string& out, std::string_view text, std::string_view special) {
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_high_control = text[i] == '\xc2' && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    const auto byte = static_cast<unsigned char>(text[is_high_control ? ++i : i]);
    if (is_high_control || byte < 0x20 || byte == 0x7f) {
      out += fmt::format("\\u{:04x}", byte);
      continue;
    }
    if (special.find(text[i]) != special.npos) out += '\\';
    out += text[i];
  }
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j)
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])}));
  }
  return row.back();
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const size_t size = character_size(text);
    if (size == 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t size = character_size(text);
    valid += size == 0 ? "\xef\xbf\xbd" : text.substr(0, size);
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return valid;
}

void append_json_string(std::string& out, std::string_view text) {
  if (!is_utf8(text)) return append_json_string(out, valid_utf8(text));
  out += '"';
  append_escaped(out, text, "\"\\");
  out += '"';
}

std::string without_controls(std::string_view text) {
  std::string result;
  const std::string valid = valid_utf8(text);
  for (size_t start = 0; start <= valid.size();) {
    const size_t end = std::min(valid.find('\n', start), valid.size());
    if (start > 0) result += '\n';
    append_escaped(result, std::string_view(valid).substr(start, end - start), "");
    start = end + 1;
  }
  return result;
}

std::string_view without_byte_order_mark(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) reject("the text is UTF-16, but must be UTF-8");
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter; };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [&](char x, char y) { return lower(x) == lower(y); });
}

Nearest nearest(std::string_view word, std::span<const std::string_view> candidates) {
  Nearest best;
  for (const std::string_view candidate : candidates) {
    const size_t distance = edit_distance(word.substr(0, 256), candidate);
    if (distance < best.distance) best = {candidate, distance};
  }
  return best;
}

}  // namespace whimbrel::server
