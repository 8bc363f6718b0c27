#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace whimbrel::text {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of the delimiters.
enum class Behavior { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

Behavior behavior_named(const std::string& name) {
  constexpr std::string_view kNames[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) invalid("the behavior '{}' is not supported", name);
  return static_cast<Behavior>(found - kNames);
}

bool joins(Behavior behavior, bool follows_delimiter, bool is_delimiter) {
  if (behavior == Behavior::MergedWithPrevious) return is_delimiter && !follows_delimiter;
  if (behavior == Behavior::MergedWithNext) return follows_delimiter && !is_delimiter;
  return behavior == Behavior::Contiguous && follows_delimiter == is_delimiter;
}

// The delimiters are the pattern's matches or, if it is inverted, what lies between them.
auto splitting(Pattern pattern, Behavior behavior, bool is_inverted = false) {
  return [=](Piece piece, const OnPiece& on_piece) {
    // The piece that is being put together.
    size_t begin = 0;
    size_t end = 0;
    bool follows_delimiter = false;
    const auto take = [&](size_t until, bool is_delimiter) {
      if (!joins(behavior, follows_delimiter, is_delimiter)) {
        if (begin < end) on_piece(piece.part(begin, end));
        begin = end;
      }
      end = until;
      if (is_delimiter && behavior == Behavior::Removed) begin = end;
      follows_delimiter = is_delimiter;
    };
    pattern(piece.text, [&](size_t match_begin, size_t match_end) {
      if (end < match_begin) take(match_begin, is_inverted);
      take(match_end, !is_inverted);
    });
    if (end < piece.size()) take(piece.size(), is_inverted);
    if (begin < end) on_piece(piece.part(begin, end));
  };
}

void add_prefix_space(Piece piece, const OnPiece& on_piece) {
  if (piece.text.starts_with(' ')) return on_piece(piece);
  TrackedText spaced;
  spaced.append(U' ', piece.origins[0]);
  spaced.append(piece);
  on_piece(spaced.piece());
}

void spell_piece(Piece piece, const OnPiece& on_piece) { on_piece(spell_bytes(piece).piece()); }

// Writes each space as `mark`, and one before the piece as the scheme says: "always", "first" or "never".
auto marking_spaces(const std::string& mark, const std::string& scheme) {
  if (scheme != "always" && scheme != "first" && scheme != "never")
    invalid("the prepend_scheme '{}' is not supported", scheme);
  return [mark, always = scheme == "always", first = scheme == "first"](Piece piece, const OnPiece& on_piece) {
    TrackedText marked;
    marked.reserve(piece.size() + mark.size());
    if ((always || (first && piece.origins[0].begin == 0)) && !piece.text.starts_with(' ') &&
        !piece.text.starts_with(mark))
      marked.append(mark, piece.origins[0]);
    for (size_t done = 0; done < piece.size();) {
      const size_t space = std::min(piece.text.find(' ', done), piece.size());
      marked.append(piece.part(done, space));
      if (space < piece.size()) marked.append(mark, piece.origins[space]);
      done = space + 1;
    }
    on_piece(marked.piece());
  };
}

const std::string& one_character_at(const Json& component, std::string_view key) {
  const std::string& text = text_at(component, key);
  if (utf8::unchecked::distance(text.begin(), text.end()) != 1) invalid("'{}' must be one character", key);
  return text;
}

}  // namespace

PreTokenizer::PreTokenizer(const Json* json) {
  for (const Json* component : components_of(json, "pretokenizers")) add(*component);
}

void PreTokenizer::add(const Json& component) {
  using enum Behavior;
  const std::string& type = text_at(component, "type");
  if (type == "WhitespaceSplit" || type == "BertPreTokenizer" || type == "Whitespace") {
    steps_.emplace_back(splitting(character_pattern(is_whitespace), Removed));
    if (type == "BertPreTokenizer") steps_.emplace_back(splitting(character_pattern(is_punctuation), Isolated));
    if (type == "Whitespace") steps_.emplace_back(splitting(character_pattern(is_word_character), Contiguous));
  } else if (type == "ByteLevel") {
    if (flag_at(component, "add_prefix_space", true)) steps_.emplace_back(add_prefix_space);
    if (flag_at(component, "use_regex", true)) steps_.emplace_back(splitting(regex_pattern(kGpt2Words), Isolated));
    steps_.emplace_back(spell_piece);
  } else if (type == "Metaspace") {
    const std::string& mark = one_character_at(component, "replacement");
    const bool prepends = flag_at(component, "add_prefix_space", true);
    steps_.emplace_back(marking_spaces(mark, prepends ? text_at(component, "prepend_scheme", "always") : "never"));
    if (flag_at(component, "split", true)) steps_.emplace_back(splitting(literal_pattern(mark), MergedWithNext));
  } else if (type == "Split") {
    steps_.emplace_back(splitting(read_pattern(require(component, "pattern")),
                                  behavior_named(text_at(component, "behavior")), flag_at(component, "invert", false)));
  } else if (type == "Punctuation") {
    steps_.emplace_back(
        splitting(character_pattern(is_punctuation), behavior_named(text_at(component, "behavior", "Isolated"))));
  } else if (type == "Digits") {
    steps_.emplace_back(
        splitting(character_pattern(is_digit), flag_at(component, "individual_digits", false) ? Isolated : Contiguous));
  } else if (type == "CharDelimiterSplit") {
    steps_.emplace_back(splitting(literal_pattern(one_character_at(component, "delimiter")), Removed));
  } else {
    invalid("the pre-tokenizer '{}' is not supported", type);
  }
}

void PreTokenizer::split_from(size_t step, Piece piece, const OnPiece& on_word) const {
  if (step == steps_.size()) return on_word(piece);
  const struct {
    const PreTokenizer& self;
    size_t next;
    const OnPiece& on_word;
  } rest{*this, step + 1, on_word};
  // With one reference in it, the function needs no memory of its own.
  steps_[step](piece, [&rest](Piece part) {
    const Origin origin = part.origin(0, part.size());
    check_growth(part.size(), origin.end - origin.begin);
    rest.self.split_from(rest.next, part, rest.on_word);
  });
}

}  // namespace whimbrel::text
