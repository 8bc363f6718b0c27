#include "text/tokenizer/unicode.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <span>

namespace whimbrel::text {
namespace {

// A range's first and last, or a capital and its small letter. Tables are sorted.
struct CodePair {
  char32_t first;
  char32_t second;
};

#include "text/tokenizer/unicode_tables.inc"

bool is_among(std::span<const CodePair> ranges, char32_t code) {
  const auto range =
      std::partition_point(ranges.begin(), ranges.end(), [&](CodePair each) { return each.second < code; });
  return range != ranges.end() && range->first <= code;
}

std::string pattern_of(std::span<const CodePair> ranges) {
  std::string pattern;
  for (const CodePair range : ranges)
    pattern += fmt::format("\\x{{{:x}}}-\\x{{{:x}}}", uint32_t{range.first}, uint32_t{range.second});
  return pattern;
}

bool is_in_unicode_9(char32_t code) { return is_among(kInUnicode8, code) || is_among(kNewInUnicode9, code); }

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

// With the few characters that have changed their category since.
utf8proc_category_t category_in_unicode_8(char32_t code) {
  if (code == 0x166D || code == 0x111C9) return UTF8PROC_CATEGORY_PO;
  if (code == 0x1734) return UTF8PROC_CATEGORY_MN;
  if (code == 0x1885 || code == 0x1886) return UTF8PROC_CATEGORY_LO;
  if (code == 0xA9BD) return UTF8PROC_CATEGORY_MC;
  if (code == 0x1171E) return UTF8PROC_CATEGORY_MN;
  return code < 0x370 || is_among(kInUnicode8, code) ? category_of(code) : UTF8PROC_CATEGORY_CN;
}

bool is_between(utf8proc_category_t category, utf8proc_category_t first, utf8proc_category_t last) {
  return category >= first && category <= last;
}

struct Character {
  char32_t code;
  Origin origin;
  int combining_class;
};

void append_decomposed(char32_t code, Origin origin, bool is_compatible, std::vector<Character>& characters) {
  if (code < 0xA0 || !is_in_unicode_9(code)) return characters.push_back({code, origin, 0});
  // U+FDFA has the longest decomposition.
  std::array<int32_t, 18> parts{};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0));
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(), options, nullptr);
  for (const int32_t part : std::span(parts).first(count))
    characters.push_back({static_cast<char32_t>(part), origin, utf8proc_get_property(part)->combining_class});
}

// Joins `next` to `base`, if Unicode has one character for the two.
bool compose(Character& base, const Character& next) {
  // Older releases of utf8proc take U+11A7, a vowel, for a syllable's empty final consonant.
  if (next.code < 0x300 || next.code == 0x11A7) return false;
  int32_t pair[] = {static_cast<int32_t>(base.code), static_cast<int32_t>(next.code)};
  if (utf8proc_normalize_utf32(pair, 2, static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)) != 1 ||
      !is_in_unicode_9(pair[0])) {
    return false;
  }
  base.code = pair[0];
  base.origin.end = std::max(base.origin.end, next.origin.end);
  return true;
}

// The canonical composition of Unicode's annex 15. utf8proc's own would lose the origins.
void compose_all(std::vector<Character>& characters) {
  size_t kept = 0;
  Character* base = nullptr;
  for (const Character next : characters) {
    const bool is_blocked = base == nullptr || (base != &characters[kept - 1] &&
                                                characters[kept - 1].combining_class >= next.combining_class);
    if (!is_blocked && compose(*base, next)) continue;
    if (next.combining_class == 0) base = &characters[kept];
    characters[kept++] = next;
  }
  characters.resize(kept);
}

}  // namespace

bool is_whitespace(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  return code == 0x85 || is_between(category_of(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_invisible(char32_t code) {
  return is_between(category_in_unicode_8(code), UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_punctuation(char32_t code) {
  if (code < 0x80) return std::ispunct(static_cast<int>(code)) != 0;
  return is_between(category_in_unicode_8(code), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_nonspacing_mark(char32_t code) { return code >= 0x300 && category_in_unicode_8(code) == UTF8PROC_CATEGORY_MN; }

bool is_mark(char32_t code) {
  if (code == 0x1CF2 || code == 0x1CF3 || code == 0x111C9) return code != 0x111C9;
  return is_between(category_of(code), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && is_in_unicode_9(code);
}

bool is_digit(char32_t code) {
  return is_between(category_of(code), UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO) || is_among(kYoungDigits, code);
}

bool is_word_character(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  const bool is_joiner = code == 0x200C || code == 0x200D;
  // Symbols that Unicode also calls alphabetic.
  constexpr CodePair kEnclosedLetters[] = {
      {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
  return is_between(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         is_joiner || is_among(kEnclosedLetters, code) || is_among(kYoungLetters, code);
}

bool starts_grapheme(char32_t previous, char32_t code, int32_t& state) {
  const auto known = [](char32_t one) {
    constexpr int32_t kAcuteAccent = 0x301;
    return one >= kYoungExtenders[0].first && is_among(kYoungExtenders, one) ? kAcuteAccent : static_cast<int32_t>(one);
  };
  if (!utf8proc_grapheme_break_stateful(known(previous), known(code), &state)) return false;
  state = 0;
  return true;
}

std::string pattern_of_letters() { return "\\p{L}" + pattern_of(kYoungLetters); }
std::string pattern_of_numbers() { return "\\p{N}" + pattern_of(kYoungNumbers); }

void append_lowercase(char32_t code, Origin origin, TrackedText& result) {
  if (code < 0x80) return result.append(code >= 'A' && code <= 'Z' ? code + ('a' - 'A') : code, origin);
  // The one capital whose small form is two characters.
  if (code == 0x130) return result.append("i\u0307", origin);
  const auto young = std::find_if(std::begin(kYoungLowercase), std::end(kYoungLowercase),
                                  [&](CodePair pair) { return pair.first >= code; });
  const bool is_young = young != std::end(kYoungLowercase) && young->first == code;
  result.append(is_young ? young->second : static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(code))), origin);
}

TrackedText to_normal_form(Piece piece, NormalForm form) {
  TrackedText result;
  result.reserve(piece.size());
  std::vector<Character> characters;
  const auto flush = [&] {
    const auto is_base = [](const Character& each) { return each.combining_class == 0; };
    for (auto marks = characters.begin(); marks != characters.end();) {
      marks = std::find_if_not(marks, characters.end(), is_base);
      const auto end = std::find_if(marks, characters.end(), is_base);
      if (end - marks > 1)
        std::stable_sort(marks, end, [](auto& a, auto& b) { return a.combining_class < b.combining_class; });
      marks = end;
    }
    if (form.composes) compose_all(characters);
    for (const Character& each : characters) result.append(each.code, each.origin);
    characters.clear();
  };
  for_each_character(piece.text, [&](char32_t code, size_t begin, size_t) {
    // Nothing joins or passes a character of ASCII from the left.
    if (code < 0x80) flush();
    append_decomposed(code, piece.origins[begin], form.is_compatible, characters);
  });
  flush();
  return result;
}

TrackedText spell_bytes(Piece piece) {
  static constexpr std::array kLetters = [] {
    std::array<char32_t, 256> letters{};
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte)
      letters[byte] = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD) ? byte : spare++;
    return letters;
  }();
  TrackedText result;
  result.reserve(piece.size() + 2);
  for (size_t i = 0; i < piece.size(); ++i)
    result.append(kLetters[static_cast<uint8_t>(piece.text[i])], piece.origins[i]);
  return result;
}

}  // namespace whimbrel::text
