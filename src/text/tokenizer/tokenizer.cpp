#include "whimbrel/tokenizer.h"

#include <utf8/checked.h>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/framing.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/subwords.h"

namespace whimbrel {

struct Tokenizer::Parts {
  explicit Parts(const text::Json& json)
      : normalizer(text::find(json, "normalizer")),
        pre_tokenizer(text::find(json, "pre_tokenizer")),
        subwords(text::read_subwords(text::require(json, "model"))),
        framing(text::find(json, "post_processor")),
        added(std::make_shared<const std::vector<text::AddedToken>>(
            text::read_added_tokens(text::find(json, "added_tokens"), subwords->vocabulary))) {
    for (const text::AddedToken& token : *added) spellings.emplace_back(token.id, token.content);
    for (const text::Vocabulary::Entry& entry : subwords->vocabulary.entries())
      spellings.emplace_back(entry.id, entry.spelling);
    std::sort(spellings.begin(), spellings.end());
    index_added_tokens();
  }

  void index_added_tokens() {
    std::vector<text::AddedToken> before;
    std::vector<text::AddedToken> after;
    for (text::AddedToken token : *added) {
      if (token.is_normalized) token.content = normalizer(text::TrackedText(token.content).piece()).piece().text;
      (token.is_normalized ? after : before).push_back(std::move(token));
    }
    added_before_normalizing = text::AddedTokenFinder(std::move(before));
    added_after_normalizing = text::AddedTokenFinder(std::move(after));
  }

  text::Normalizer normalizer;
  text::PreTokenizer pre_tokenizer;
  std::shared_ptr<const text::Subwords> subwords;
  text::Framing framing;
  std::shared_ptr<const std::vector<text::AddedToken>> added;
  text::AddedTokenFinder added_before_normalizing;
  text::AddedTokenFinder added_after_normalizing;
  // By id. They point into `subwords` and `added`.
  std::vector<std::pair<int32_t, std::string_view>> spellings;
};

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Tokenizer::Tokenizer(const std::filesystem::path& file)
    : Tokenizer(text::concerning(file.string(), [&] { return from_json(text::read_file(file)); })) {}

Tokenizer Tokenizer::from_json(std::string_view json) {
  return Tokenizer(std::make_shared<const Parts>(text::parse_json(json)));
}

Tokenizer Tokenizer::lowercasing() const {
  const auto parts = std::make_shared<Parts>(*parts_);
  parts->normalizer.lowercase_first();
  parts->index_added_tokens();
  return Tokenizer(parts);
}

std::vector<Token> Tokenizer::split(std::string_view input) const {
  using text::Piece;
  if (input.size() > kMaxTextBytes)
    text::fail(ErrorCode::LimitExceeded, "the text has {} bytes, but the limit is {}", input.size(), kMaxTextBytes);
  if (const size_t bad = utf8::find_invalid(input); bad != input.npos)
    text::fail(ErrorCode::InvalidArgument, "the text is not UTF-8 at byte {}", bad);

  std::vector<Token> tokens;
  const std::function on_added = [&](int32_t id, Piece piece) {
    tokens.push_back(text::token_for(id, piece, 0, piece.size()));
  };
  const text::OnPiece on_word = [&](Piece word) { parts_->subwords->split(word, tokens); };
  const text::OnPiece on_normalized = [&](Piece piece) { parts_->pre_tokenizer(piece, on_word); };
  parts_->added_before_normalizing.split(text::TrackedText(input).piece(), on_added, [&](Piece piece) {
    parts_->added_after_normalizing.split(parts_->normalizer(piece).piece(), on_added, on_normalized);
  });
  if (!parts_->framing.trims_offsets()) return tokens;
  for (Token& token : tokens) {
    while (token.begin < token.end && input[token.begin] == ' ') ++token.begin;
    while (token.begin < token.end && input[token.end - 1] == ' ') --token.end;
  }
  return tokens;
}

std::vector<Token> Tokenizer::frame(const std::vector<Token>& first, const std::vector<Token>* second,
                                    const FrameOptions& options) const {
  return parts_->framing(first, second, options);
}

std::vector<Token> Tokenizer::encode(std::string_view input, std::optional<std::string_view> pair,
                                     const FrameOptions& options) const {
  const std::vector<Token> second = pair ? split(*pair) : std::vector<Token>();
  return frame(split(input), pair ? &second : nullptr, options);
}

int64_t Tokenizer::vocabulary_size() const {
  return parts_->spellings.empty() ? 0 : parts_->spellings.back().first + 1;
}

std::string_view Tokenizer::spelling(int64_t id) const {
  const auto& all = parts_->spellings;
  const auto found = std::partition_point(all.begin(), all.end(), [&](const auto& entry) { return entry.first < id; });
  return found != all.end() && found->first == id ? found->second : std::string_view();
}

}  // namespace whimbrel
