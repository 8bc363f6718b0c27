#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.h"

namespace whimbrel::cli {

using Json = nlohmann::ordered_json;

/// Prints indented rows in aligned columns. Those from `first_numeric` on are aligned to the right.
void print_table(const std::vector<std::vector<std::string>>& rows, size_t first_numeric = SIZE_MAX);

/// Indented, and ending in a newline. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& json);

/// Nothing if the text is not UTF-8.
std::optional<std::u32string> decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view text);

}  // namespace whimbrel::cli
