// Byte-pair encoding: from single characters, the pair that comes first in the list of merges is joined, again and
// again.
#include <unordered_map>

#include "text/tokenizer/subwords.h"

namespace whimbrel::text {
namespace {

constexpr int32_t kNone = -1;

// One of a word's tokens so far, in a linked list.
struct Symbol {
  // kNone once it has been joined to the one before it.
  int32_t id;
  uint32_t begin;
  uint32_t end;
  int32_t previous = kNone;
  int32_t next = kNone;
};

struct Merge {
  int32_t rank;
  int32_t id;
};

uint64_t pair_of(int32_t high, int32_t low) {
  return uint64_t{static_cast<uint32_t>(high)} << 32 | static_cast<uint32_t>(low);
}

std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (merge.is_array() && merge.size() == 2) return {text_in(merge[0], "merges"), text_in(merge[1], "merges")};
  const std::string& both = text_in(merge, "merges");
  if (std::count(both.begin(), both.end(), ' ') != 1) invalid("the merge '{}' is not two tokens", both);
  return {both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)};
}

class Bpe final : public Subwords {
 public:
  explicit Bpe(const Json& model)
      : Subwords(read_vocabulary(model)),
        prefix_(text_at(model, "continuing_subword_prefix", "")),
        suffix_(text_at(model, "end_of_word_suffix", "")),
        fuses_unknown_(flag_at(model, "fuse_unk", false)),
        falls_back_to_bytes_(flag_at(model, "byte_fallback", false)),
        prefers_whole_words_(flag_at(model, "ignore_merges", false)) {
    if (const Json* dropout = find(model, "dropout"); dropout != nullptr && *dropout != 0)
      invalid("BPE's 'dropout' is not supported, as it makes the tokens random; set it to null");
    if (const Json* unknown = find(model, "unk_token")) unknown_ = id_of(text_in(*unknown, "unk_token"));
    const Json::array_t& merges = list_in(require(model, "merges"), "merges");
    merges_.reserve(merges.size());
    for (int32_t rank = 0; const Json& merge : merges) {
      if (merge.is_string() && text_in(merge, "merges").starts_with("#version")) continue;
      const auto [left, right] = halves_of(merge);
      merges_[pair_of(id_of(left), id_of(right))] = {
          rank++, id_of(left + right.substr(std::min(prefix_.size(), right.size())))};
    }
    for (const Vocabulary::Entry& entry : vocabulary.entries()) {
      if (entry.spelling.size() <= 4) short_tokens_[entry.spelling] = entry.id;
    }
  }

  void split(Piece word, std::vector<Token>& tokens) const override {
    if (const auto whole = prefers_whole_words_ ? vocabulary.find(word.text) : std::nullopt)
      return tokens.push_back(token_for(*whole, word, 0, word.size()));
    std::vector<Symbol> symbols = characters_of(word.text);
    merge_all(symbols);
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kNone) tokens.push_back(token_for(symbol.id, word, symbol.begin, symbol.end));
    }
  }

 private:
  int32_t id_of(const std::string& spelling) const {
    const std::optional<int32_t> id = vocabulary.find(spelling);
    if (!id) invalid("the vocabulary lacks '{}', which the model uses", spelling);
    return *id;
  }

  std::optional<int32_t> find_character(std::string_view spelling) const {
    if (spelling.size() > 4) return vocabulary.find(spelling);
    const auto found = short_tokens_.find(spelling);
    return found != short_tokens_.end() ? std::optional(found->second) : std::nullopt;
  }

  // A character that cannot be spelt, where there is no unk_token, is dropped.
  std::vector<Symbol> characters_of(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    std::optional<Symbol> unknown;
    const auto end_unknown = [&] {
      if (unknown) symbols.push_back(*std::exchange(unknown, std::nullopt));
    };
    std::string spelling;
    for_each_character(word, [&](char32_t, uint32_t begin, uint32_t end) {
      spelling.assign(begin > 0 ? prefix_ : "")
          .append(word, begin, end - begin)
          .append(end == word.size() ? suffix_ : "");
      if (const std::optional<int32_t> id = find_character(spelling)) {
        end_unknown();
        symbols.push_back({*id, begin, end});
      } else if (const auto bytes = falls_back_to_bytes_ ? byte_tokens(vocabulary, spelling) : std::vector<int32_t>();
                 !bytes.empty()) {
        for (const int32_t byte : bytes) symbols.push_back({byte, begin, end});
      } else if (unknown && fuses_unknown_) {
        unknown->end = end;
      } else if (unknown_ != kNone) {
        end_unknown();
        unknown = Symbol{unknown_, begin, end};
      }
    });
    end_unknown();
    for (int32_t i = 0; i + 1 < std::ssize(symbols); ++i) {
      symbols[i].next = i + 1;
      symbols[i + 1].previous = i;
    }
    return symbols;
  }

  // Of a symbol with the one after it; null if there is none.
  const Merge* merge_at(const std::vector<Symbol>& symbols, int32_t place) const {
    if (place == kNone || symbols[place].id == kNone || symbols[place].next == kNone) return nullptr;
    const auto found = merges_.find(pair_of(symbols[place].id, symbols[symbols[place].next].id));
    return found != merges_.end() ? &found->second : nullptr;
  }

  void merge_all(std::vector<Symbol>& symbols) const {
    // A heap of ranks and places: the lowest rank first, and of equal ones the leftmost. Some have become stale.
    std::vector<uint64_t> waiting;
    const auto propose = [&](int32_t place) {
      const Merge* const merge = merge_at(symbols, place);
      if (merge == nullptr) return;
      waiting.push_back(pair_of(merge->rank, place));
      std::push_heap(waiting.begin(), waiting.end(), std::greater());
    };
    for (int32_t place = 0; place < std::ssize(symbols); ++place) propose(place);
    while (!waiting.empty()) {
      std::pop_heap(waiting.begin(), waiting.end(), std::greater());
      const uint64_t proposal = waiting.back();
      waiting.pop_back();
      const auto place = static_cast<int32_t>(proposal);
      const Merge* const merge = merge_at(symbols, place);
      if (merge == nullptr || pair_of(merge->rank, place) != proposal) continue;
      Symbol& left = symbols[place];
      Symbol& right = symbols[left.next];
      left = {merge->id, left.begin, right.end, left.previous, right.next};
      right.id = kNone;
      if (left.next != kNone) symbols[left.next].previous = place;
      propose(left.previous);
      propose(place);
    }
  }

  const std::string prefix_;
  const std::string suffix_;
  const bool fuses_unknown_;
  const bool falls_back_to_bytes_;
  const bool prefers_whole_words_;
  int32_t unknown_ = kNone;
  std::unordered_map<uint64_t, Merge> merges_;
  // Those that may be one character. Every character of a text is looked up, so they have a table of their own.
  std::unordered_map<std::string_view, int32_t> short_tokens_;
};

}  // namespace

std::unique_ptr<Subwords> read_bpe(const Json& model) { return std::make_unique<Bpe>(model); }

}  // namespace whimbrel::text
