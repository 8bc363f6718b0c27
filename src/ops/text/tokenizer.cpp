// com.microsoft's Tokenizer, with which scikit-learn's text pipelines start.
#include <re2/re2.h>

#include <algorithm>
#include <list>

#include "base/memory/arena.h"
#include "ops/characters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

size_t next_character(std::string_view text, size_t at) {
  return std::find_if(text.begin() + at + 1, text.end(), starts_character) - text.begin();
}

class Tokenizer final : public Operator {
 public:
  explicit Tokenizer(Attributes& attributes)
      : marks_(attributes.require<bool>("mark")),
        shortest_(attributes.require<int64_t>("mincharnum")),
        padding_(attributes.require<std::string>("pad_value")) {
    Strings patterns = attributes.get("separators", Strings());
    const auto token = attributes.get<std::string>("tokenexp", "");
    if (patterns.empty() == token.empty() || shortest_ < 1)
      fail(ErrorCode::InvalidModel, "it must have one of 'separators' and 'tokenexp', and a positive 'mincharnum'");
    finds_tokens_ = patterns.empty() || patterns == Strings{""};
    if (finds_tokens_) patterns = {token.empty() || token == "." ? "(?s)." : token};
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    for (const std::string& pattern : patterns) {
      if (!patterns_.emplace_back(pattern, options).ok())
        fail(ErrorCode::InvalidModel, "'{}' is no regular expression: {}", pattern, patterns_.back().error());
    }
  }

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::String);
    Dims shape = shape_of_rank(io, 0, 1, 2);
    shape.push_back(Dim::unknown());
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    io.compute().arena().charge(characters_in(io.input(0)));
    std::vector<Tokens> rows;
    int64_t most = 0;
    for (const std::string& text : io.input(0).values<std::string>()) {
      Tokens tokens{text};
      for (const RE2& pattern : patterns_) tokens = cut(tokens, pattern, io.compute());
      most = std::max<int64_t>(most, std::ssize(rows.emplace_back(std::move(tokens))));
    }
    // Where no row has a token, none has marks either.
    const int64_t width = most + (marks_ && most > 0 ? 2 : 0);
    Shape shape = io.input(0).shape();
    shape.push_back(width);
    auto* out = io.allocate_output(0, ElementType::String, shape).data<std::string>();
    io.compute().arena().charge(padding_.size() * rows.size() * width);
    for (size_t row = 0; row < rows.size() && width > 0; ++row, out += width) {
      std::string* next = out;
      if (marks_) *next++ = "\x02";
      next = std::ranges::copy(rows[row], next).out;
      if (marks_) *next++ = "\x03";
      std::fill(next, out + width, padding_);
    }
  }

 private:
  // The matches in each text, or what lies between them.
  Tokens cut(const Tokens& texts, const RE2& pattern, const Compute& compute) const {
    Tokens tokens;
    const auto keep = [&](std::string_view token) {
      const bool is_long = std::ranges::count_if(token, starts_character) >= shortest_;
      if (is_long) tokens.push_back(token);
      return is_long;
    };
    for (const std::string_view text : texts) {
      size_t at = 0;
      for (re2::StringPiece match; at < text.size() && pattern.Match({text.data(), text.size()}, at, text.size(),
                                                                     RE2::UNANCHORED, &match, 1);) {
        compute.check_stop();
        const size_t start = match.data() - text.data();
        const bool is_kept = keep(finds_tokens_ ? text.substr(start, match.size()) : text.substr(at, start - at));
        // A match that is too short may hide a longer one that starts inside it.
        const bool passes_match = finds_tokens_ ? is_kept : !match.empty();
        at = passes_match ? start + match.size() : start < text.size() ? next_character(text, start) : start;
      }
      if (!finds_tokens_) keep(text.substr(at));
    }
    return tokens;
  }

  bool marks_;
  int64_t shortest_;
  std::string padding_;
  bool finds_tokens_ = false;
  std::list<RE2> patterns_;
};

}  // namespace

void add_tokenizer_ops(Registry& ops) { ops.add<Tokenizer>("com.microsoft.Tokenizer", since(1)); }

}  // namespace whimbrel
