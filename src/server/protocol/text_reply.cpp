#include "server/protocol/text_reply.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "server/protocol/json.h"
#include "server/protocol/json_writing.h"

namespace whimbrel::server {
namespace {

using Row = std::span<const float>;

std::vector<Row> rows_of(const Tensor& table) {
  std::vector<Row> rows;
  const int64_t width = table.shape()[1];
  for (int64_t i = 0; i < table.shape()[0]; ++i) rows.push_back(table.values<float>().subspan(i * width, width));
  return rows;
}

void append_floats(std::string& out, Row row) {
  append_array(out, row, [&](float value) { append(out, value); });
}

void append_base64(std::string& out, Row row) {
  const size_t start = out.size() + 1;
  // The encoder ends with a null, where the closing quote then goes.
  out.append((row.size_bytes() + 2) / 3 * 4 + 2, '"');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(&out[start]), reinterpret_cast<const uint8_t*>(row.data()),
                  static_cast<int>(row.size_bytes()));
  out.back() = '"';
}

// A sigmoid for one label, and a softmax for several.
std::vector<float> probabilities_of(Row logits) {
  if (logits.size() == 1) return {1 / (1 + std::exp(-logits[0]))};
  const float largest = *std::max_element(logits.begin(), logits.end());
  std::vector<float> shares;
  for (const float logit : logits) shares.push_back(std::exp(logit - largest));
  const float total = std::accumulate(shares.begin(), shares.end(), 0.0F);
  for (float& share : shares) share /= total;
  return shares;
}

// The best first. It goes by the logits, which a sigmoid would round level.
std::vector<size_t> ranking_of(Row logits, int64_t top_n = 0) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return logits[a] > logits[b]; });
  if (top_n > 0 && top_n < std::ssize(order)) order.resize(top_n);
  return order;
}

std::string write_openai_embeddings(const TextRequest& request, const TextAnswer& answer) {
  std::string out = R"({"object":"list","data":)";
  size_t index = 0;
  append_array(out, rows_of(answer.rows), [&](Row row) {
    out += fmt::format(R"({{"object":"embedding","index":{},"embedding":)", index++);
    (request.wants_base64 ? append_base64 : append_floats)(out, row);
    out += '}';
  });
  append_json_string(out += R"(,"model":)", answer.model);
  return out += fmt::format(R"(,"usage":{{"prompt_tokens":{0},"total_tokens":{0}}}}})", answer.tokens);
}

std::string write_predictions(const TextRequest& request, const TextAnswer& answer) {
  std::string out;
  const auto append_labels = [&](Row logits) {
    const std::vector<float> probabilities = probabilities_of(logits);
    append_array(out, ranking_of(logits), [&](size_t label) {
      append(out += R"({"score":)", request.wants_raw_scores ? logits[label] : probabilities[label]);
      append_json_string(out += R"(,"label":)", answer.info.labels[label]);
      out += '}';
    });
  };
  const std::vector<Row> rows = rows_of(answer.rows);
  request.is_single ? append_labels(rows.front()) : append_array(out, rows, append_labels);
  return out;
}

std::string write_ranking(const TextRequest& request, const TextAnswer& answer) {
  const bool is_tei = request.route == TextRoute::Rerank;
  const Row logits = answer.rows.values<float>();
  std::string results;
  append_array(results, ranking_of(logits, request.top_n), [&](size_t index) {
    results += fmt::format(R"({{"index":{},"{}":)", index, is_tei ? "score" : "relevance_score");
    append(results, request.wants_raw_scores ? logits[index] : probabilities_of(logits.subspan(index, 1)).front());
    if (request.wants_documents)
      append_json_string(results += is_tei ? R"(,"text":)" : R"(,"document":{"text":)", request.inputs[index].text);
    results += request.wants_documents && !is_tei ? "}}" : "}";
  });
  if (is_tei) return results;
  thread_local std::mt19937_64 random(std::random_device{}());
  std::string out = fmt::format(R"({{"id":"{:016x}","object":"list","model":)", random());
  append_json_string(out, answer.model);
  return out += fmt::format(R"(,"results":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}},)"
                            R"("meta":{{"api_version":{{"version":"{2}"}},"tokens":{{"input_tokens":{1}}}}}}})",
                            results, answer.tokens, request.route == TextRoute::CohereRerank ? 2 : 1);
}

WrittenError write_openai_error(Status status, const std::string& message) {
  const bool is_ours = status >= Status::Internal;
  const char* const code = status == Status::Unauthenticated ? R"("invalid_api_key")"
                           : status == Status::NotFound      ? R"("model_not_found")"
                                                             : "null";
  return {status == Status::Unprocessable ? Status::Invalid : status,
          fmt::format(R"({{"error":{{"message":{},"type":"{}","param":null,"code":{}}}}})", message,
                      is_ours ? "server_error" : "invalid_request_error", code)};
}

WrittenError write_tei_error(const RequestError& refusal, const std::string& message) {
  Status status = refusal.status();
  if (refusal.is_overload()) status = Status::TooManyRequests;
  if (status == Status::Internal) status = Status::WrongKind;
  const std::string_view what = refusal.what();
  const char* const type = status == Status::TooManyRequests                                   ? "Overloaded"
                           : status == Status::Unavailable                                     ? "Unhealthy"
                           : status == Status::WrongKind || status == Status::DeadlineExceeded ? "Backend"
                           : status == Status::Invalid && (what.ends_with("is empty") || what.ends_with("no input"))
                               ? "Empty"
                               : "Validation";
  return {status, fmt::format(R"({{"error":{},"error_type":"{}"}})", message, type)};
}

}  // namespace

std::string write_text_reply(const TextRequest& request, const TextAnswer& answer) {
  if (request.route == TextRoute::OpenAiEmbeddings) return write_openai_embeddings(request, answer);
  if (request.route == TextRoute::Predict) return write_predictions(request, answer);
  if (request.route != TextRoute::Embed) return write_ranking(request, answer);
  std::string out;
  append_array(out, rows_of(answer.rows), [&](Row row) { append_floats(out, row); });
  return out;
}

void append_tokens(std::string& out, std::string_view text, const std::vector<Token>& tokens,
                   const Tokenizer& tokenizer) {
  append_array(out, tokens, [&](const Token& token) {
    append(out += R"({"id":)", token.id);
    append_json_string(out += R"(,"text":)", token.is_special ? tokenizer.spelling(token.id)
                                                              : text.substr(token.begin, token.end - token.begin));
    out += token.is_special ? R"(,"special":true,"start":null,"stop":null})"
                            : fmt::format(R"(,"special":false,"start":{},"stop":{}}})", token.begin, token.end);
  });
}

WrittenError write_error(const RequestError& refusal, Dialect dialect) {
  if (dialect == Dialect::KServe) return {refusal.status(), write_error(refusal.what())};
  std::string message;
  append_json_string(message, refusal.what());
  if (dialect == Dialect::Tei) return write_tei_error(refusal, message);
  const Status status = refusal.status() == Status::WrongKind ? Status::Invalid : refusal.status();
  if (dialect == Dialect::OpenAi) return write_openai_error(status, message);
  if (dialect == Dialect::Jina) return {status, fmt::format(R"({{"detail":{0},"message":{0}}})", message)};
  return {status == Status::Unprocessable ? Status::Invalid : status, fmt::format(R"({{"message":{}}})", message)};
}

}  // namespace whimbrel::server
