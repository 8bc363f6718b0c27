#include "server/models/text_call.h"

#include <algorithm>

#include "server/protocol/text_reply.h"

namespace whimbrel::server {
namespace {

bool embeds(TextRoute route) { return route == TextRoute::OpenAiEmbeddings || route == TextRoute::Embed; }

// Ids of another tokenizer would give a vector that means nothing. They show by passing the vocabulary, or by lacking
// the special tokens that this one puts around every text.
std::vector<Token> tokens_from_ids(const std::vector<int64_t>& ids, const detail::TextModel& model,
                                   std::optional<Truncation> truncation) {
  constexpr std::string_view kRemedy =
      "they seem to be another tokenizer's. Send the text: in LangChain, pass check_embedding_ctx_length=False";
  const Tokenizer& tokenizer = model.tokenizer();
  std::vector<Token> tokens;
  for (const int64_t id : ids) {
    if (tokenizer.spelling(id).empty()) reject("its token ids have {}, which the model lacks, so {}", id, kRemedy);
    tokens.push_back({.id = static_cast<int32_t>(id)});
  }
  const std::vector<Token> frame = tokenizer.frame({Token()}, nullptr);
  const auto inside = std::find_if(frame.begin(), frame.end(), [](const Token& token) { return !token.is_special; });
  const auto is_same = [](const Token& a, const Token& b) { return a.id == b.id; };
  if (tokens.size() + 1 < frame.size() || !std::equal(frame.begin(), inside, tokens.begin(), is_same) ||
      !std::equal(frame.rbegin(), std::make_reverse_iterator(inside + 1), tokens.rbegin(), is_same)) {
    reject("its token ids lack the model's special tokens, such as {}, so {}",
           tokenizer.spelling((frame.front().is_special ? frame.front() : frame.back()).id), kRemedy);
  }
  return tokenizer.frame({tokens.begin() + (inside - frame.begin()), tokens.end() - (frame.end() - inside - 1)},
                         nullptr, model.framing(truncation));
}

detail::TextJob job_for(const TextRequest& request, const detail::TextModel& model, const RequestOptions& options) {
  std::vector<std::string_view> texts;
  for (const TextInput& input : request.inputs) texts.emplace_back(input.text);
  if (!embeds(request.route) && request.route != TextRoute::Predict)
    return model.ranking_job(request.query, texts, {false, request.max_document_tokens, request.truncation}, options);

  detail::TextJob job{.inputs = std::vector<std::vector<Token>>(texts.size())};
  if (embeds(request.route))
    job = model.embedding_job(texts, {request.prompt_name, request.normalizes, request.dimensions, request.truncation},
                              options);
  for (size_t i = 0; i < texts.size(); ++i) {
    const TextInput& input = request.inputs[i];
    try {
      if (request.route == TextRoute::Predict)
        job.inputs[i] = model.tokenizer().encode(input.text, input.pair, model.framing(request.truncation));
      if (input.ids.empty()) continue;
      if (!model.prompt(request.prompt_name).empty()) reject("a prompt cannot be put before token ids; send the text");
      job.inputs[i] = tokens_from_ids(input.ids, model, request.truncation);
    } catch (const Error& error) {
      reject("input {}: {}", i, error.what());
    }
  }
  return job;
}

class TextCall : public std::enable_shared_from_this<TextCall> {
 public:
  TextCall(std::shared_ptr<ServedModel> model, TextRequest request, std::shared_ptr<Exchange> exchange,
           Workers& workers, std::function<void(std::string)> deliver)
      : model_(std::move(model)),
        request_(std::move(request)),
        exchange_(std::move(exchange)),
        workers_(workers),
        deliver_(std::move(deliver)) {
    progress_.timeout = request_.scheduling.timeout;
    progress_.rows = std::ssize(request_.inputs);
  }

  void start() {
    try {
      reserve_for_tokenizing();
      request_.route == TextRoute::Tokenize ? tokenize() : submit();
    } catch (const Error& error) {
      // The request is well formed, and what it asks cannot be done.
      const RequestError refusal = RequestError::from(std::current_exception());
      end(refusal.status() == Status::Invalid
              ? std::make_exception_ptr(RequestError(Status::Unprocessable, error.what()))
              : std::current_exception());
    } catch (...) {
      end(std::current_exception());
    }
  }

 private:
  // A tokenizer keeps, for each byte of the text that it is on, where that came from in each of its steps.
  void reserve_for_tokenizing() {
    constexpr size_t kBytesPerByte = 64;
    size_t longest = request_.query.size();
    text_bytes_ = longest;
    for (const TextInput& input : request_.inputs) {
      const size_t bytes = input.text.size() + (input.pair ? input.pair->size() : 0);
      if (input.text.size() > Tokenizer::kMaxTextBytes)
        refuse(Status::TooLarge, "a text has {} bytes, but the limit is {}", input.text.size(),
               Tokenizer::kMaxTextBytes);
      longest = std::max(longest, bytes);
      text_bytes_ += bytes + input.ids.size() * sizeof(int64_t);
    }
    exchange_->pass.hold_at_most(text_bytes_ + kBytesPerByte * longest);
  }

  void tokenize() {
    const detail::TextModel& text = *model_->text();
    std::string out = "[";
    for (const TextInput& input : request_.inputs) {
      if (!input.ids.empty()) reject("'inputs' must be text");
      const std::string whole = text.prompt(request_.prompt_name) + input.text;
      const std::vector<Token> tokens = text.tokenizer().encode(whole, std::nullopt, {request_.adds_special_tokens});
      constexpr size_t kBytesPerToken = 100;
      exchange_->pass.hold(text_bytes_ + out.size() + kBytesPerToken * tokens.size());
      append_tokens(out, whole, tokens, text.tokenizer());
      out += ',';
    }
    out.back() = ']';
    deliver_(std::move(out));
    // It is no inference, so it is not counted as one.
    exchange_->finish(nullptr);
  }

  void submit() {
    const detail::TextModel& text = *model_->text();
    const RequestOptions options = model_->request_options(*exchange_, request_.scheduling);
    detail::TextJob job = job_for(request_, text, options);
    for (const std::vector<Token>& input : job.inputs) tokens_ += std::ssize(input);
    if (request_.route == TextRoute::OpenAiEmbeddings && tokens_ > kMaxOpenAiTokens)
      reject("the request has {} tokens, but the limit is {}", tokens_, kMaxOpenAiTokens);
    exchange_->pass.hold(text_bytes_ + tokens_ * sizeof(Token) +
                         job.inputs.size() * text.info().dimensions * sizeof(float));
    progress_.queued = std::chrono::steady_clock::now();
    text.submit(std::move(job), options, WhenFull::Refuse,
                [self = shared_from_this()](const detail::TextResult& result) { self->on_result(result); });
  }

  void on_result(const detail::TextResult& result) {
    if (result.error) return end(result.error);
    progress_.started = result.started;
    progress_.ended = std::chrono::steady_clock::now();
    if (result.rows.byte_size() + (request_.wants_documents ? text_bytes_ : 0) < Workers::kLeastOffloadedBytes)
      return reply(result.rows);
    workers_.post([self = shared_from_this(), rows = result.rows] { self->reply(rows); });
  }

  void reply(const Tensor& rows) {
    try {
      deliver_(write_text_reply(request_, {model_->name(), model_->text()->info(), rows, tokens_}));
    } catch (...) {
      return end(std::current_exception());
    }
    end(nullptr);
  }

  void end(const std::exception_ptr& failure) {
    model_->conclude(*std::exchange(exchange_, nullptr), progress_, failure);
  }

  const std::shared_ptr<ServedModel> model_;
  const TextRequest request_;
  std::shared_ptr<Exchange> exchange_;
  Workers& workers_;
  const std::function<void(std::string)> deliver_;
  Progress progress_;
  size_t text_bytes_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace

bool serves(const ServedModel& model, TextRoute route) {
  if (model.text() == nullptr) return false;
  const TextInfo& info = model.text()->info();
  if (route == TextRoute::Tokenize) return true;
  if (embeds(route)) return !info.is_classifier;
  return info.is_classifier && (route == TextRoute::Predict || info.dimensions == 1);
}

void answer_text(std::shared_ptr<ServedModel> model, TextRequest request, std::shared_ptr<Exchange> exchange,
                 Workers& workers, std::function<void(std::string)> deliver) {
  std::make_shared<TextCall>(std::move(model), std::move(request), std::move(exchange), workers, std::move(deliver))
      ->start();
}

}  // namespace whimbrel::server
