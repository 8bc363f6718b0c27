// Requests of the text routes, each in the words of its own API.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocol/inference.h"
#include "server/runtime/refusal.h"
#include "whimbrel/tokenizer.h"

namespace whimbrel::server {

inline constexpr size_t kMaxTextInputs = 2048;
inline constexpr size_t kMaxTextBodyBytes = size_t{32} << 20;
/// Of one request for OpenAI's embeddings, after truncation.
inline constexpr int64_t kMaxOpenAiTokens = 300'000;

enum class TextRoute {
  OpenAiEmbeddings,
  // Hugging Face's text-embeddings-inference, or TEI.
  Embed,
  Rerank,
  Predict,
  Tokenize,
  /// Jina's, and the first version of Cohere's, which has the same path.
  JinaRerank,
  CohereRerank,
};

struct TextInput {
  std::string text = {};
  std::optional<std::string> pair = std::nullopt;
  /// In place of a text.
  std::vector<int64_t> ids = {};
};

struct TextRequest {
  TextRoute route = TextRoute::Embed;
  /// Empty if it names none.
  std::string model = {};
  /// For a reranker, the documents.
  std::vector<TextInput> inputs = {};
  std::string query = {};
  /// The input was not in a list, so neither is its answer.
  bool is_single = false;

  std::optional<std::string> prompt_name = std::nullopt;
  std::optional<Truncation> truncation = std::nullopt;
  bool adds_special_tokens = true;
  bool normalizes = true;
  int64_t dimensions = 0;
  bool wants_base64 = false;
  bool wants_raw_scores = false;
  bool wants_documents = false;
  /// 0 for all.
  int64_t top_n = 0;
  int64_t max_document_tokens = 0;
  Scheduling scheduling = {};
};

/// Throws a RequestError: Invalid for a body that is no JSON or has no input, and Unprocessable for any other fault.
TextRequest parse_text_request(TextRoute route, std::string_view json);

}  // namespace whimbrel::server
