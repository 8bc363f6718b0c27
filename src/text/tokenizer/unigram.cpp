// SentencePiece's: of all ways to cut a word, the one whose tokens' scores have the greatest sum, by Viterbi's
// algorithm.
#include <charconv>
#include <cmath>

#include "text/tokenizer/subwords.h"

namespace whimbrel::text {
namespace {

// The reference reads a number's digits as an integer, and divides that by a power of ten, which can be off by one in
// the last place. That decides between cuts whose scores would be level, as they are for a run of one letter.
double as_the_reference_reads(double score) {
  char text[32];
  char* const end = std::to_chars(text, std::end(text), std::abs(score), std::chars_format::scientific).ptr;
  const char* const mark = std::find(text, end, 'e');
  uint64_t digits = 0;
  int exponent = 0;
  std::from_chars(mark + (mark[1] == '+' ? 2 : 1), end, exponent);
  for (const char* next = text; next != mark; ++next) {
    if (*next != '.') digits = 10 * digits + (*next - '0');
    if (next > text + 1) --exponent;
  }
  // Larger powers are not exact in a double.
  if (exponent >= 0 || exponent < -22) return score;
  return std::copysign(static_cast<double>(digits) / std::pow(10.0, -exponent), score);
}

Vocabulary spellings_of(const Json::array_t& pieces) {
  std::vector<Vocabulary::Entry> entries;
  entries.reserve(pieces.size());
  for (const Json& piece : pieces) {
    if (!piece.is_array() || piece.size() != 2 || !piece[1].is_number())
      invalid("item {} of 'vocab' is not a token and its score", entries.size());
    entries.push_back({text_in(piece[0], "vocab"), static_cast<int32_t>(entries.size())});
  }
  return Vocabulary(std::move(entries));
}

class Unigram final : public Subwords {
 public:
  Unigram(const Json& model, const Json::array_t& pieces)
      : Subwords(spellings_of(pieces)), falls_back_to_bytes_(flag_at(model, "byte_fallback", false)) {
    if (pieces.empty()) invalid("'vocab' is empty");
    for (const Json& piece : pieces) scores_.push_back(as_the_reference_reads(piece[1].get<double>()));
    constexpr double kUnknownPenalty = 10;
    unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;
    if (const Json* id = find(model, "unk_id")) unknown_ = count_in(*id, "unk_id");
    if (unknown_ >= std::ssize(pieces)) invalid("'unk_id' is {}, but there are {} tokens", unknown_, pieces.size());
  }

  void split(Piece word, std::vector<Token>& tokens) const override {
    const std::vector<Best> best = best_cuts(word.text);
    const size_t earlier = tokens.size();
    for (size_t end = word.size(); end > 0;) {
      size_t begin = best[end].begin;
      if (best[end].id != unknown_) {
        tokens.push_back(token_for(best[end].id, word, begin, end));
      } else {
        while (begin > 0 && best[begin].id == unknown_) begin = best[begin].begin;
        append_unknown_backwards(word.part(begin, end), tokens);
      }
      end = begin;
    }
    std::reverse(tokens.begin() + static_cast<ptrdiff_t>(earlier), tokens.end());
  }

 private:
  static constexpr int32_t kNone = -1;
  static constexpr uint32_t kUnreached = UINT32_MAX;

  // The best way to cut the bytes before some place, by its last token.
  struct Best {
    double score = 0;
    uint32_t begin = kUnreached;
    int32_t id = 0;
  };

  std::vector<Best> best_cuts(std::string_view word) const {
    std::vector<Best> best(word.size() + 1);
    for_each_character(word, [&](char32_t, uint32_t begin, size_t end) {
      const auto offer = [&](int32_t id, size_t until, double score) {
        score += best[begin].score;
        if (best[until].begin == kUnreached || score > best[until].score) best[until] = {score, begin, id};
      };
      bool is_known = false;
      Vocabulary::for_each_start(vocabulary.branch(), word.substr(begin), [&](int32_t id, size_t length) {
        offer(id, begin + length, scores_[id]);
        is_known |= begin + length == end;
      });
      if (!is_known) offer(unknown_, end, unknown_score_);
    });
    return best;
  }

  // Unknown characters in a row are one token.
  void append_unknown_backwards(Piece run, std::vector<Token>& tokens) const {
    if (unknown_ == kNone) fail(ErrorCode::InvalidArgument, "the text has a character that the tokenizer cannot spell");
    std::vector<int32_t> ids;
    const std::optional<int32_t> whole = vocabulary.find(run.text);
    if (!whole && falls_back_to_bytes_) ids = byte_tokens(vocabulary, run.text);
    if (ids.empty()) ids.push_back(whole.value_or(unknown_));
    for (auto id = ids.rbegin(); id != ids.rend(); ++id) tokens.push_back(token_for(*id, run, 0, run.size()));
  }

  const bool falls_back_to_bytes_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  int32_t unknown_ = kNone;
};

}  // namespace

std::unique_ptr<Subwords> read_unigram(const Json& model) {
  return std::make_unique<Unigram>(model, list_in(require(model, "vocab"), "vocab"));
}

}  // namespace whimbrel::text
