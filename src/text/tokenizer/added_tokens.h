#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/vocabulary.h"

namespace whimbrel::text {

// A token that is taken out of the text as a whole, such as [MASK].
struct AddedToken {
  std::string content;
  int32_t id = 0;
  // It must not touch a letter.
  bool is_single_word = false;
  // It takes the whitespace on that side with it.
  bool strips_left = false;
  bool strips_right = false;
  // It is looked for after the normalizer, and not before.
  bool is_normalized = false;
};

// From tokenizer.json's `added_tokens`. A token that `known` has takes its id from there.
std::vector<AddedToken> read_added_tokens(const Json* json, const Vocabulary& known);

class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens = {});

  // Reports the tokens, the leftmost and then the longest first, and the text between them.
  void split(Piece piece, const std::function<void(int32_t, Piece)>& on_token, const OnPiece& on_text) const;

 private:
  std::vector<AddedToken> tokens_;
  // Its ids are places in tokens_.
  Vocabulary contents_;
};

}  // namespace whimbrel::text
