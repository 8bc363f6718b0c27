#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tracked_text.h"

namespace whimbrel::text {

// SentencePiece's precompiled normalizer: a double-array trie of what is replaced, and the replacements.
class CharsMap {
 public:
  explicit CharsMap(std::string_view base64);

  TrackedText operator()(Piece piece) const;

 private:
  // That of the shortest key with which `text` starts.
  std::optional<std::string_view> replacement_for(std::string_view text) const;
  void append_grapheme(Piece grapheme, TrackedText& result) const;

  std::vector<uint32_t> units_;
  // Each ends with a null character.
  std::string replacements_;
};

}  // namespace whimbrel::text
