// BERT's: the longest token that fits, again and again. A word that has a part which fits none is unknown as a whole.
#include "text/tokenizer/subwords.h"

namespace whimbrel::text {
namespace {

class WordPiece final : public Subwords {
 public:
  explicit WordPiece(const Json& model)
      : Subwords(read_vocabulary(model)),
        continuations_(vocabulary.branch(text_at(model, "continuing_subword_prefix"))),
        most_characters_(count_in(require(model, "max_input_chars_per_word"), "max_input_chars_per_word")) {
    const std::string& unknown = text_at(model, "unk_token");
    if (!vocabulary.find(unknown)) invalid("the vocabulary lacks its unk_token, '{}'", unknown);
    unknown_ = *vocabulary.find(unknown);
  }

  void split(Piece word, std::vector<Token>& tokens) const override {
    const size_t earlier = tokens.size();
    size_t done = 0;
    const bool is_short = utf8::unchecked::distance(word.text.begin(), word.text.end()) <= most_characters_;
    while (is_short && done < word.size()) {
      int32_t id = 0;
      size_t length = 0;
      Vocabulary::for_each_start(done == 0 ? vocabulary.branch() : continuations_, word.text.substr(done),
                                 [&](int32_t found, size_t bytes) { id = found, length = bytes; });
      if (length == 0) break;
      tokens.push_back(token_for(id, word, done, done + length));
      done += length;
    }
    if (done == word.size()) return;
    tokens.resize(earlier);
    tokens.push_back(token_for(unknown_, word, 0, word.size()));
  }

 private:
  const Vocabulary::Branch continuations_;
  const int32_t most_characters_;
  int32_t unknown_ = 0;
};

}  // namespace

std::unique_ptr<Subwords> read_word_piece(const Json& model) { return std::make_unique<WordPiece>(model); }

}  // namespace whimbrel::text
