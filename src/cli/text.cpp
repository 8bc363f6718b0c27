#include "cli/text.h"

#include <utf8.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/reject.h"

namespace whimbrel::cli {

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
  if (!utf8::is_valid(text.begin(), text.end())) return std::nullopt;
  std::u32string result;
  utf8::unchecked::utf8to32(text.begin(), text.end(), std::back_inserter(result));
  return result;
}

std::string encode_utf8(std::u32string_view text) {
  std::string result;
  try {
    utf8::utf32to8(text.begin(), text.end(), std::back_inserter(result));
  } catch (const utf8::invalid_code_point& invalid) {
    reject("U+{:X} is not a character", invalid.code_point());
  }
  return result;
}

}  // namespace whimbrel::cli
