#include "text/tokenizer/added_tokens.h"

#include "text/tokenizer/unicode.h"

namespace whimbrel::text {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  const char* before = text.data() + begin;
  return (begin > 0 && is_word_character(utf8::unchecked::prior(before))) ||
         (end < text.size() && is_word_character(utf8::unchecked::peek_next(text.data() + end)));
}

// Where the whitespace before a place starts, but not before `limit`.
size_t start_of_whitespace(std::string_view text, size_t place, size_t limit) {
  for (const char* at = text.data() + place; place > limit && is_whitespace(utf8::unchecked::prior(at));)
    place = at - text.data();
  return place;
}

size_t end_of_whitespace(std::string_view text, size_t place) {
  for (const char* at = text.data() + place; place < text.size() && is_whitespace(utf8::unchecked::next(at));)
    place = at - text.data();
  return place;
}

}  // namespace

std::vector<AddedToken> read_added_tokens(const Json* json, const Vocabulary& known) {
  std::vector<AddedToken> tokens;
  if (json == nullptr) return tokens;
  for (const Json& token : list_in(*json, "added_tokens")) {
    const std::string& content = text_at(token, "content");
    tokens.push_back({content, known.find(content).value_or(count_in(require(token, "id"), "id")),
                      flag_at(token, "single_word", false), flag_at(token, "lstrip", false),
                      flag_at(token, "rstrip", false),
                      flag_at(token, "normalized", !flag_at(token, "special", false))});
  }
  return tokens;
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::vector<Vocabulary::Entry> entries;
  // Backwards, so that the first of two with one content counts.
  for (auto place = static_cast<int32_t>(tokens_.size()); place-- > 0;)
    entries.push_back({tokens_[place].content, place});
  contents_ = Vocabulary(std::move(entries));
}

void AddedTokenFinder::split(Piece piece, const std::function<void(int32_t, Piece)>& on_token,
                             const OnPiece& on_text) const {
  size_t done = 0;
  for (size_t at = 0; !tokens_.empty() && at < piece.size();) {
    const AddedToken* token = nullptr;
    size_t begin = at;
    size_t end = at + 1;
    Vocabulary::for_each_start(contents_.branch(), piece.text.substr(at), [&](int32_t place, size_t length) {
      token = &tokens_[place];
      end = begin + length;
    });
    at = end;
    if (token == nullptr || (token->is_single_word && touches_word(piece.text, begin, end))) continue;
    if (token->strips_left) begin = start_of_whitespace(piece.text, begin, done);
    if (token->strips_right) end = end_of_whitespace(piece.text, std::max(end, done));
    if (done < begin) on_text(piece.part(done, begin));
    on_token(token->id, piece.part(begin, end));
    done = end;
  }
  if (done < piece.size()) on_text(piece.part(done, piece.size()));
}

}  // namespace whimbrel::text
