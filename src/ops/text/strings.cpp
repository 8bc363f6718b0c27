#include <re2/re2.h>

#include <algorithm>
#include <locale>
#include <unordered_set>

#include "base/memory/arena.h"
#include "base/once.h"
#include "cpu/move/walk.h"
#include "ops/characters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

class StringConcat final : public Operator {
 public:
  explicit StringConcat(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::String);
    io.set_shape(0, broadcast(io.shape(0), io.shape(1)));
  }

  void run(Call& io) const override {
    for (const int part : {0, 1}) count_broadcast(io.input(part), io.output(0));
    auto* out = io.output<std::string>(0);
    const auto* a = io.input<std::string>(0);
    const auto* b = io.input<std::string>(1);
    cpu::Walk(io.output(0).shape(), {&io.input(0).shape(), &io.input(1).shape()})
        .for_each_block(
            io.compute(),
            [&](const cpu::WalkBlock& block) {
              for (int64_t row = 0; row < block.rows.size; ++row) {
                for (int64_t column = 0; column < block.columns.size; ++column) {
                  const auto at = [&](int array) {
                    return block.row_start(array, row) + column * block.columns.step[array];
                  };
                  out[at(0)] = a[at(1)] + b[at(2)];
                }
              }
            },
            cpu::kStringGrain);
  }
};

class StringSplit final : public Operator {
 public:
  explicit StringSplit(Attributes& attributes)
      : delimiter_(attributes.get<std::string>("delimiter", "")),
        most_splits_(attributes.get<int64_t>("maxsplit", -1)) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::String);
    io.set_type(1, ElementType::Int64);
    Dims shape = io.shape(0);
    io.set_shape(1, shape);
    shape.push_back(Dim::unknown());
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    io.compute().arena().charge(characters_in(io.input(0)));
    std::vector<std::vector<std::string_view>> pieces;
    int64_t most = 0;
    for (const std::string& text : io.input(0).values<std::string>()) {
      io.compute().check_stop_at(std::ssize(pieces), std::ssize(text));
      most = std::max<int64_t>(most, std::ssize(pieces.emplace_back(split(text))));
    }
    Shape shape = io.input(0).shape();
    shape.push_back(most);
    auto* out = io.allocate_output(0, ElementType::String, shape).data<std::string>();
    for (int64_t i = 0; i < std::ssize(pieces); ++i) {
      io.compute().check_stop_at(i, most);
      std::copy(pieces[i].begin(), pieces[i].end(), out + i * most);
      if (io.has_output(1)) io.output<int64_t>(1)[i] = std::ssize(pieces[i]);
    }
  }

 private:
  // Without a delimiter, any run of white space is one, and none counts at the ends.
  std::vector<std::string_view> split(std::string_view text) const {
    constexpr std::string_view kSpace = " \t\n\r\v\f";
    std::vector<std::string_view> pieces;
    for (;;) {
      if (delimiter_.empty()) text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
      if (delimiter_.empty() && text.empty()) return pieces;
      const size_t end = delimiter_.empty() ? text.find_first_of(kSpace) : text.find(delimiter_);
      const bool is_last = end == std::string_view::npos || std::ssize(pieces) == most_splits_;
      pieces.push_back(is_last ? text : text.substr(0, end));
      if (is_last) return pieces;
      text.remove_prefix(end + delimiter_.size());
    }
  }

  std::string delimiter_;
  int64_t most_splits_;
};

class RegexFullMatch final : public Operator {
 public:
  explicit RegexFullMatch(Attributes& attributes) : pattern_(attributes.get<std::string>("pattern", ""), RE2::Quiet) {
    if (!pattern_.ok())
      fail(ErrorCode::InvalidModel, "attribute 'pattern' is no regular expression: {}", pattern_.error());
  }

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Bool);
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const std::span texts = io.input(0).values<std::string>();
    for (int64_t i = 0; i < std::ssize(texts); ++i) {
      io.compute().check_stop_at(i, std::ssize(texts[i]));
      io.output<bool>(0)[i] = RE2::FullMatch(texts[i], pattern_);
    }
  }

 private:
  RE2 pattern_;
};

const std::locale& unicode() {
  return once([] {
    try {
      return std::locale("C.UTF-8");
    } catch (const std::runtime_error&) {
      fail(ErrorCode::UnsupportedOperator, "changing case needs the system's locale C.UTF-8");
    }
  });
}

std::string change_case(const std::string& text, bool to_upper) {
  constexpr size_t kLongestCharacter = 4;
  const auto& coder = std::use_facet<std::codecvt<wchar_t, char, std::mbstate_t>>(unicode());
  const auto& letters = std::use_facet<std::ctype<wchar_t>>(unicode());
  std::mbstate_t state{};
  std::wstring wide(text.size(), L'\0');
  const char* read = nullptr;
  wchar_t* wide_end = nullptr;
  if (coder.in(state, text.data(), text.data() + text.size(), read, wide.data(), wide.data() + wide.size(), wide_end) !=
          std::codecvt_base::ok ||
      std::mbsinit(&state) == 0) {
    fail(ErrorCode::InvalidArgument, "'{}' is not valid UTF-8", text);
  }
  to_upper ? letters.toupper(wide.data(), wide_end) : letters.tolower(wide.data(), wide_end);
  std::string result(wide.size() * kLongestCharacter, '\0');
  const wchar_t* written = nullptr;
  char* end = nullptr;
  coder.out(state, wide.data(), wide_end, written, result.data(), result.data() + result.size(), end);
  result.resize(end - result.data());
  return result;
}

// Case follows Unicode's rules for all languages, so that a result does not depend on the locales that are installed.
class StringNormalizer final : public Operator {
 public:
  explicit StringNormalizer(Attributes& attributes)
      : action_(attributes.choice<Action>("case_change_action", {"NONE", "LOWER", "UPPER"})),
        case_sensitive_(attributes.get("is_case_sensitive", false)) {
    attributes.ignore({"locale"});
    for (const std::string& word : attributes.get<Strings>("stopwords", {})) stop_words_.insert(folded(word));
  }

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::String);
    Dims shape = shape_of_rank(io, 0, 1, 2);
    if (shape.size() == 2) unify(shape[0], 1, "the number of rows, and the one that it takes,");
    shape.back() = Dim::unknown();
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    io.compute().arena().charge(characters_in(io.input(0)));
    Strings kept;
    for (int64_t step = 0; const std::string& word : io.input(0).values<std::string>()) {
      io.compute().check_stop_at(step++, std::ssize(word));
      if (!stop_words_.empty() && stop_words_.contains(folded(word))) continue;
      kept.push_back(action_ == Action::None ? word : change_case(word, action_ == Action::Upper));
    }
    // If every string was removed, ONNX asks for a single empty string.
    Shape shape = io.input(0).shape();
    shape.back() = std::max<int64_t>(std::ssize(kept), 1);
    std::move(kept.begin(), kept.end(), io.allocate_output(0, ElementType::String, shape).data<std::string>());
  }

 private:
  enum class Action { None, Lower, Upper };

  std::string folded(const std::string& word) const { return case_sensitive_ ? word : change_case(word, false); }

  Action action_;
  bool case_sensitive_;
  std::unordered_set<std::string> stop_words_;
};

}  // namespace

void add_string_ops(Registry& ops) {
  ops.add<StringConcat>("StringConcat", since(20)).inputs(2);
  ops.add<StringSplit>("StringSplit", since(20));
  ops.add<RegexFullMatch>("RegexFullMatch", since(20));
  ops.add<StringNormalizer>("StringNormalizer", since(10));
}

}  // namespace whimbrel
