#include "server/runtime/text.h"

#include <fmt/core.h>
#include <utf8.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <numeric>
#include <utility>
#include <vector>

#include "whimbrel/error.h"

namespace whimbrel::server {
namespace {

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

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::string valid_utf8(std::string_view text) {
  std::string valid;
  utf8::replace_invalid(text.begin(), text.end(), std::back_inserter(valid));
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
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw Error(ErrorCode::InvalidArgument, "the text is UTF-16, but must be UTF-8");
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return boost::iequals(a, b, std::locale::classic());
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
