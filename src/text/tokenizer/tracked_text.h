// Text on its way through a tokenizer. It is always UTF-8, and each byte knows where in the user's text it came from.
#pragma once

#include <utf8/unchecked.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace whimbrel::text {

// Bytes of the user's text.
struct Origin {
  uint32_t begin = 0;
  uint32_t end = 0;
};

// A part of a TrackedText.
struct Piece {
  std::string_view text;
  const Origin* origins = nullptr;

  size_t size() const { return text.size(); }
  Piece part(size_t begin, size_t end) const { return {text.substr(begin, end - begin), origins + begin}; }
  // Of some bytes, which must not be none.
  Origin origin(size_t begin, size_t end) const {
    return {origins[begin].begin, std::max(origins[begin].end, origins[end - 1].end)};
  }
};

// Calls visit(code point, its first byte, the byte after its last).
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (const char* next = text.data(); next != text.data() + text.size();) {
    const size_t begin = next - text.data();
    const char32_t code = utf8::unchecked::next(next);
    visit(code, begin, static_cast<size_t>(next - text.data()));
  }
}

class TrackedText {
 public:
  TrackedText() = default;
  // The user's own.
  explicit TrackedText(std::string_view text) : text_(text) {
    origins_.reserve(text.size());
    for_each_character(text, [&](char32_t, size_t begin, size_t end) {
      origins_.resize(end, {static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
    });
  }

  Piece piece() const { return {text_, origins_.data()}; }

  void reserve(size_t bytes) {
    text_.reserve(bytes);
    origins_.reserve(bytes);
  }
  void append(Piece piece) {
    text_ += piece.text;
    origins_.insert(origins_.end(), piece.origins, piece.origins + piece.size());
  }
  void append(std::string_view text, Origin origin) {
    text_ += text;
    origins_.resize(text_.size(), origin);
  }
  void append(char32_t code, Origin origin) {
    utf8::unchecked::append(code, std::back_inserter(text_));
    while (origins_.size() < text_.size()) origins_.push_back(origin);
  }

 private:
  std::string text_;
  std::vector<Origin> origins_;
};

// Calls rewrite(code point, its origin, result) for each character.
template <class Rewrite>
TrackedText rewrite_characters(Piece piece, const Rewrite& rewrite) {
  TrackedText result;
  result.reserve(piece.size());
  for_each_character(piece.text,
                     [&](char32_t code, size_t begin, size_t) { rewrite(code, piece.origins[begin], result); });
  return result;
}

}  // namespace whimbrel::text
