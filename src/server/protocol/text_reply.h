// Replies of the text routes, each in the words of its own API.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/protocol/text_request.h"
#include "whimbrel/text.h"

namespace whimbrel::server {

struct TextAnswer {
  std::string_view model;
  const TextInfo& info;
  /// An embedding, or the logits, for each input.
  Tensor rows;
  int64_t tokens = 0;
};

/// For any route but Tokenize.
std::string write_text_reply(const TextRequest& request, const TextAnswer& answer);

/// Appends one input's array for the reply to Tokenize.
void append_tokens(std::string& out, std::string_view text, const std::vector<Token>& tokens,
                   const Tokenizer& tokenizer);

/// Whose words and statuses an error has.
enum class Dialect { KServe, OpenAi, Tei, Jina, Cohere };

struct WrittenError {
  Status status;
  std::string body;
};
WrittenError write_error(const RequestError& refusal, Dialect dialect);

}  // namespace whimbrel::server
