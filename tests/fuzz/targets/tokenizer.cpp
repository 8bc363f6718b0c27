// Reads a tokenizer.json, and tokenizes what follows a zero after it.
#include "whimbrel/tokenizer.h"

#include <stdexcept>

#include "fuzz/target.h"

namespace whimbrel::fuzz {

void consume(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  const Tokenizer tokenizer = Tokenizer::from_json(input.substr(0, end));
  const std::string_view text = input.substr(std::min(end + 1, input.size()));
  for (const Token& token : tokenizer.encode(text)) {
    if (token.begin > token.end || token.end > text.size()) throw std::logic_error("a token lies outside its text");
    tokenizer.spelling(token.id);
  }
  tokenizer.lowercasing().encode(text, "A \u00e9\u0301 [x] 12", {.max_length = 9, .truncation = Truncation::Left});
}

std::string mutate(std::string input, Random& random) { return mutate_bytes(std::move(input), random); }

}  // namespace whimbrel::fuzz
