#include "text/tokenizer/subwords.h"

namespace whimbrel::text {

std::unique_ptr<Subwords> read_subwords(const Json& model) {
  // Older files do not name the type.
  const std::string type = text_at(model, "type",
                                   find(model, "merges") != nullptr                     ? "BPE"
                                   : require(model, "vocab").is_array()                 ? "Unigram"
                                   : find(model, "max_input_chars_per_word") != nullptr ? "WordPiece"
                                                                                        : "WordLevel");
  if (type == "WordPiece") return read_word_piece(model);
  if (type == "BPE") return read_bpe(model);
  if (type == "Unigram") return read_unigram(model);
  invalid("the model '{}' is not supported; WordPiece, BPE and Unigram are", type);
}

Vocabulary read_vocabulary(const Json& model) {
  std::vector<Vocabulary::Entry> entries;
  for (const auto& [spelling, id] : object_in(require(model, "vocab"), "vocab"))
    entries.push_back({spelling, count_in(id, spelling)});
  return Vocabulary(std::move(entries));
}

std::vector<int32_t> byte_tokens(const Vocabulary& vocabulary, std::string_view text) {
  std::vector<int32_t> ids;
  for (const uint8_t byte : text) {
    const std::optional<int32_t> id = vocabulary.find(fmt::format("<0x{:02X}>", byte));
    if (!id) return {};
    ids.push_back(*id);
  }
  return ids;
}

}  // namespace whimbrel::text
