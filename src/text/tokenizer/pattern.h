// What normalizers replace and pre-tokenizers split at.
#pragma once

#include <functional>
#include <string_view>

#include "text/json_file.h"

namespace whimbrel::text {

// Takes a match's first byte, and the byte after its last.
using OnMatch = std::function<void(size_t, size_t)>;
// Reports the matches in order. Any threads may call it at once.
using Pattern = std::function<void(std::string_view, const OnMatch&)>;

// Each such character is a match of its own.
Pattern character_pattern(std::function<bool(char32_t)> is_match);
Pattern literal_pattern(std::string literal);
// In Oniguruma's syntax, as tokenizer.json has them.
Pattern regex_pattern(std::string_view regex);
// From {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Json& json);

}  // namespace whimbrel::text
