#include "text/tokenizer/charsmap.h"

#include <openssl/evp.h>
#include <utf8/checked.h>

#include <cstring>

#include "text/json_file.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/unicode.h"

namespace whimbrel::text {
namespace {

// The fields of a unit, as the library Darts lays them out.
bool has_leaf(uint32_t unit) { return (unit >> 8 & 1) != 0; }
uint32_t value_of(uint32_t unit) { return unit & 0x7FFFFFFF; }
uint32_t label_of(uint32_t unit) { return unit & 0x800000FF; }
uint32_t offset_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }

}  // namespace

CharsMap::CharsMap(std::string_view base64) {
  std::string bytes(base64.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                                   reinterpret_cast<const uint8_t*>(base64.data()), static_cast<int>(base64.size()));
  uint32_t trie_bytes = 0;
  if (size >= 4) std::memcpy(&trie_bytes, bytes.data(), 4);
  if (trie_bytes < 4 || trie_bytes > size - 4) invalid("'precompiled_charsmap' is broken");
  units_.resize(trie_bytes / 4);
  std::memcpy(units_.data(), bytes.data() + 4, units_.size() * 4);
  replacements_ = bytes.substr(4 + trie_bytes, size - 4 - trie_bytes);
  if (!utf8::is_valid(replacements_)) invalid("the replacements of 'precompiled_charsmap' are not UTF-8");
}

std::optional<std::string_view> CharsMap::replacement_for(std::string_view text) const {
  uint32_t place = offset_of(units_[0]);
  for (const uint8_t byte : text) {
    place ^= byte;
    if (byte == 0 || place >= units_.size() || label_of(units_[place]) != byte) break;
    const uint32_t unit = units_[place];
    place ^= offset_of(unit);
    if (!has_leaf(unit)) continue;
    const size_t start = place < units_.size() ? value_of(units_[place]) : SIZE_MAX;
    if (start > replacements_.size() || (replacements_[start] & 0xC0) == 0x80)
      invalid("'precompiled_charsmap' is broken");
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

// This is the reference's rule, and not SentencePiece's: a short grapheme that starts with a key is replaced whole.
void CharsMap::append_grapheme(Piece grapheme, TrackedText& result) const {
  constexpr size_t kLongestWhole = 5;
  if (const auto whole = grapheme.size() <= kLongestWhole ? replacement_for(grapheme.text) : std::nullopt)
    return result.append(*whole, grapheme.origin(0, grapheme.size()));
  for_each_character(grapheme.text, [&](char32_t, size_t begin, size_t end) {
    const std::string_view character = grapheme.text.substr(begin, end - begin);
    result.append(replacement_for(character).value_or(character), grapheme.origins[begin]);
  });
}

TrackedText CharsMap::operator()(Piece piece) const {
  TrackedText result;
  result.reserve(piece.size());
  size_t start = 0;
  char32_t previous = 0;
  int32_t state = 0;
  for_each_character(piece.text, [&](char32_t code, size_t begin, size_t) {
    if (begin > 0 && starts_grapheme(previous, code, state)) {
      append_grapheme(piece.part(start, begin), result);
      check_growth(result.piece().size(), piece.size());
      start = begin;
    }
    previous = code;
  });
  if (start < piece.size()) append_grapheme(piece.part(start, piece.size()), result);
  return result;
}

}  // namespace whimbrel::text
