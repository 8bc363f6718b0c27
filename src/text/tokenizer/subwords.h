// The third step of a tokenizer, which tokenizer.json calls its model: it cuts a word into tokens.
#pragma once

#include <memory>
#include <vector>

#include "text/json_file.h"
#include "text/tokenizer/tracked_text.h"
#include "text/tokenizer/vocabulary.h"
#include "whimbrel/tokenizer.h"

namespace whimbrel::text {

class Subwords {
 public:
  explicit Subwords(Vocabulary words) : vocabulary(std::move(words)) {}
  virtual ~Subwords() = default;

  // Appends the tokens of a word that is not empty. Any threads may call it at once.
  virtual void split(Piece word, std::vector<Token>& tokens) const = 0;

  const Vocabulary vocabulary;
};

std::unique_ptr<Subwords> read_subwords(const Json& model);

// For the three kinds.
std::unique_ptr<Subwords> read_word_piece(const Json& model);
std::unique_ptr<Subwords> read_bpe(const Json& model);
std::unique_ptr<Subwords> read_unigram(const Json& model);
// From {"spelling": id, ...}.
Vocabulary read_vocabulary(const Json& model);
// The ids of <0x00> and its kin for each byte of the text; none unless the vocabulary has them all.
std::vector<int32_t> byte_tokens(const Vocabulary& vocabulary, std::string_view text);

inline Token token_for(int32_t id, Piece word, size_t begin, size_t end) {
  const Origin origin = word.origin(begin, end);
  return {.id = id, .begin = origin.begin, .end = origin.end};
}

}  // namespace whimbrel::text
