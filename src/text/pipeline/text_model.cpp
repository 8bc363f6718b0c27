// Puts a folder's tokenizer, model and head together.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "text/json_file.h"
#include "text/pipeline/safetensors.h"
#include "text/pipeline/scheduler.h"
#include "text/pipeline/settings.h"
#include "whimbrel/text.h"

namespace whimbrel::detail {
namespace {

using text::fail;
using text::invalid;

// A run of this many tokens for each thread is as fast as any, since its activations stay in the caches.
constexpr int64_t kTokensPerThread = 512;

TextHost load_host(const std::filesystem::path& file, SessionOptions options) {
  options.per_row_quantization |= options.provider == SessionOptions().provider || options.provider == "cpu";
  options.compute_sha256 = false;
  const Session session(file, options);
  return {session, [session](const Inputs& inputs, const RunOptions& run) { return session.run(inputs, {}, run); }};
}

Tokenizer load_tokenizer(const std::filesystem::path& folder, bool lowercases) {
  const Tokenizer tokenizer(folder / "tokenizer.json");
  return lowercases ? tokenizer.lowercasing() : tokenizer;
}

text::Encoder::Execute giving_way(text::Encoder::Execute execute) {
  return [execute = std::move(execute)](const Inputs& inputs, RunOptions options) {
    options.between_nodes = text::Scheduler::give_way;
    return execute(inputs, options);
  };
}

void check_stop(const RequestOptions& request, size_t done) {
  constexpr size_t kTextsPerCheck = 256;
  if (done % kTextsPerCheck != kTextsPerCheck - 1) return;
  if (request.stop_token.stop_requested() || (request.interrupted && request.interrupted()) ||
      (request.deadline && std::chrono::steady_clock::now() >= *request.deadline)) {
    fail(ErrorCode::Cancelled, "the request was cancelled while its texts were tokenized");
  }
}

// Its errors say which of the texts is at fault.
template <class Tokenize>
void add_inputs(TextJob& job, std::span<const std::string_view> texts, const RequestOptions& request,
                const Tokenize& tokenize) {
  job.inputs.reserve(texts.size());
  for (const std::string_view one : texts) {
    check_stop(request, job.inputs.size());
    try {
      job.inputs.push_back(tokenize(one));
    } catch (const Error& error) {
      fail(error.code(), "input {}: {}", job.inputs.size(), error.what());
    }
  }
}

}  // namespace

class TextModel::State {
 public:
  State(const std::filesystem::path& folder, const TextFiles& files, const TextOptions& options,
        std::optional<TextHost> given)
      : settings(folder, options),
        tokenizer(load_tokenizer(folder, settings.lowercases)),
        host(given ? std::move(*given) : load_host(files.onnx, options.session)),
        encoder(text::concerning(files.onnx.string(), [&] {
          return text::Encoder(host.session, settings.first_position, giving_way(host.execute));
        })) {
    if (options.max_batch_tokens < 1) fail(ErrorCode::InvalidArgument, "max_batch_tokens must be at least 1");
    TextInfo& info = settings.info;
    if (encoder.fixed_length() > 0) info.max_length = std::min(info.max_length, encoder.fixed_length());
    const int64_t threads = std::max(host.session.intra_op_threads() / host.parallel_batches, 1);
    const bool is_on_cpu = options.session.provider == SessionOptions().provider || options.session.provider == "cpu";
    info.max_batch_tokens = std::min(options.max_batch_tokens, is_on_cpu ? kTokensPerThread * threads : INT64_MAX);
    text::concerning(folder.string(), [&] { learn_from_trial(); });
    scheduler.emplace(
        encoder,
        [this](const auto& outputs, size_t tokens, const TextJob& job, auto row) { finish(outputs, tokens, job, row); },
        text::Scheduler::Options{info.max_batch_tokens, options.queue_capacity, host.parallel_batches});
  }

  text::Settings settings;
  const Tokenizer tokenizer;
  const TextHost host;
  const text::Encoder encoder;

 private:
  // Exports differ in what they name and declare, so a run tells what the outputs are. It is a padded one, so that the
  // engine makes its proof about padding now.
  void learn_from_trial() {
    const FrameOptions framing{.max_length = settings.info.max_length};
    const std::vector<Token> longer = tokenizer.encode("a b c d", std::nullopt, framing);
    const std::vector<Token> shorter = tokenizer.encode("a b c", std::nullopt, framing);
    if (shorter.empty()) invalid("its tokenizer gives no tokens for a plain text");
    const std::vector<Token>* const inputs[] = {&longer, &shorter};
    const auto outputs = encoder.run(inputs, {}).front().take<std::vector<Value>>();
    choose_output(outputs);

    TextInfo& info = settings.info;
    info.dimensions = std::ssize(head(outputs, longer.size(), 0));
    if (info.dimensions == 0) invalid("the model's output is empty");
    std::vector<std::string_view> poolings;
    for (const text::Pooling pooling : settings.poolings) poolings.push_back(name_of(pooling));
    info.pooling = fmt::to_string(fmt::join(poolings, "+"));
    if (info.is_classifier && info.labels.size() == info.dimensions) return;
    info.labels.clear();
    while (info.is_classifier && info.labels.size() < info.dimensions)
      info.labels.push_back(fmt::format("LABEL_{}", info.labels.size()));
  }

  void choose_output(const std::vector<Value>& outputs) {
    const std::vector<ValueInfo>& declared = host.session.outputs();
    // An empty name stands for the first output, unless that is a language model's.
    const auto choose = [&](int rank, std::initializer_list<std::string_view> names) {
      for (const std::string_view name : names) {
        for (output_ = 0; output_ < outputs.size(); ++output_) {
          const bool is_named =
              name.empty() ? output_ == 0 && declared[0].name != "logits" : declared[output_].name == name;
          if (is_named && outputs[output_].kind() == ValueKind::Tensor && outputs[output_].tensor().rank() == rank)
            return true;
        }
      }
      return false;
    };
    TextInfo& info = settings.info;
    const bool is_pooled_here = !settings.poolings.empty();
    if (!is_pooled_here && (choose(2, {"logits"}) || (info.is_classifier && choose(2, {""})))) {
      info.is_classifier = true;
      return;
    }
    info.is_classifier = false;
    const auto choose_states = [&] { return choose(3, {"token_embeddings", "last_hidden_state", ""}); };
    if (is_pooled_here && choose_states()) return;
    if (choose(2, {"sentence_embedding", ""})) {
      // The graph has the modules in it.
      settings.poolings.clear();
      settings.transforms.clear();
      return;
    }
    if (!choose_states()) {
      invalid(
          "the model has none of the outputs last_hidden_state, sentence_embedding and, for each text, logits; export "
          "it "
          "for feature extraction or for text classification");
    }
    settings.poolings = {text::Pooling::Mean};
    info.is_pooling_guessed = true;
  }

  // A text's embedding or logits, before what the call asks for.
  std::vector<float> head(const std::vector<Value>& outputs, size_t tokens, size_t prompt_length) const {
    const Tensor output = text::as_float32(outputs[output_].tensor());
    const std::span<const float> values = output.values<float>();
    if (settings.poolings.empty()) return {values.begin(), values.end()};
    const size_t width = output.shape().back();
    if (width == 0 || output.shape()[1] < tokens)
      invalid("the model gives {} for {} tokens, and not a vector for each", to_string(output.shape()), tokens);
    std::vector<float> vector;
    for (const text::Pooling pooling : settings.poolings)
      pool(pooling, values.first(tokens * width), width, prompt_length, vector);
    for (const text::Transform& transform : settings.transforms) transform(vector);
    return vector;
  }

  void finish(const std::vector<Value>& outputs, size_t tokens, const TextJob& job, std::span<float> row) const {
    const std::vector<float> vector = head(outputs, tokens, job.prompt_length);
    if (vector.size() != settings.info.dimensions)
      invalid("the model gives {} numbers for one text, and {} for another", vector.size(), settings.info.dimensions);
    if (!std::all_of(vector.begin(), vector.end(), [](float value) { return std::isfinite(value); }))
      invalid("the model gives a result that is not finite");
    std::copy_n(vector.begin(), row.size(), row.begin());
    if (job.normalizes) text::normalize(row);
    for (float& value : job.uses_sigmoid ? row : std::span<float>()) value = 1 / (1 + std::exp(-value));
  }

  size_t output_ = 0;

 public:
  // Last, so that its runs end first.
  std::optional<text::Scheduler> scheduler;
};

TextModel::TextModel(const std::filesystem::path& folder, const TextOptions& options, std::optional<TextHost> host)
    : state_(std::make_shared<State>(folder, find_text_files(folder, options.onnx_file), options, std::move(host))) {}

const TextInfo& TextModel::info() const { return state_->settings.info; }
const Tokenizer& TextModel::tokenizer() const { return state_->tokenizer; }
const Session& TextModel::session() const { return state_->host.session; }
int64_t TextModel::queued() const { return state_->scheduler->queued(); }

std::string TextModel::prompt(const std::optional<std::string>& name) const {
  const auto found = info().prompts.find(name.value_or(info().default_prompt_name));
  if (found != info().prompts.end()) return found->second;
  if (!name) return "";
  std::vector<std::string> names;
  for (const auto& known : info().prompts) names.push_back(known.first);
  fail(ErrorCode::InvalidArgument, "the model has no prompt '{}'; it has [{}]", *name, fmt::join(names, ", "));
}

FrameOptions TextModel::framing(std::optional<Truncation> truncation) const {
  return {.max_length = info().max_length, .truncation = truncation.value_or(state_->settings.truncation)};
}

TextJob TextModel::embedding_job(std::span<const std::string_view> texts, const EmbedOptions& options,
                                 const RequestOptions& request) const {
  if (options.dimensions < 0 || options.dimensions > info().dimensions)
    fail(ErrorCode::InvalidArgument, "dimensions is {}, but the model has {}", options.dimensions, info().dimensions);
  TextJob job{.dimensions = options.dimensions, .normalizes = options.normalize.value_or(info().normalizes)};
  const std::string start = prompt(options.prompt_name);
  if (!start.empty() && !state_->settings.pools_prompt) {
    const std::vector<Token> alone = tokenizer().encode(start);
    job.prompt_length = std::ssize(alone) - (!alone.empty() && alone.back().is_special ? 1 : 0);
  }
  add_inputs(job, texts, request, [&](std::string_view one) {
    return tokenizer().encode(start.empty() ? one : start + std::string(one), std::nullopt,
                              framing(options.truncation));
  });
  return job;
}

TextJob TextModel::ranking_job(std::string_view query, std::span<const std::string_view> documents,
                               const RerankOptions& options, const RequestOptions& request) const {
  if (options.max_document_tokens < 0) fail(ErrorCode::InvalidArgument, "max_document_tokens is negative");
  TextJob job{.uses_sigmoid = options.sigmoid.value_or(info().uses_sigmoid)};
  const std::vector<Token> first =
      text::concerning("the query", [&] { return tokenizer().split(prompt(std::nullopt) + std::string(query)); });
  add_inputs(job, documents, request, [&](std::string_view document) {
    std::vector<Token> second = tokenizer().split(document);
    if (options.max_document_tokens > 0 && second.size() > options.max_document_tokens)
      second.resize(options.max_document_tokens);
    return tokenizer().frame(first, &second, framing(options.truncation));
  });
  return job;
}

void TextModel::submit(TextJob job, const RequestOptions& request, WhenFull when_full,
                       std::function<void(TextResult)> done) const {
  if (job.dimensions == 0) job.dimensions = info().dimensions;
  for (const std::vector<Token>& input : job.inputs) {
    if (input.empty()) fail(ErrorCode::InvalidArgument, "input {} has no tokens", &input - job.inputs.data());
  }
  state_->scheduler->submit(std::move(job), request, when_full, std::move(done));
}

Tensor TextModel::run(TextJob job, const RequestOptions& request) const {
  std::stop_source stop;
  const std::stop_callback forward(request.stop_token, [&] { stop.request_stop(); });
  RequestOptions own = request;
  own.stop_token = stop.get_token();
  const auto promise = std::make_shared<std::promise<TextResult>>();
  std::future<TextResult> future = promise->get_future();
  submit(std::move(job), own, WhenFull::Defer, [promise](TextResult result) { promise->set_value(std::move(result)); });
  constexpr std::chrono::milliseconds kPollInterval{50};
  while (request.interrupted && !stop.stop_requested() &&
         future.wait_for(kPollInterval) == std::future_status::timeout) {
    if (request.interrupted()) stop.request_stop();
  }
  const TextResult result = future.get();
  if (result.error) std::rethrow_exception(result.error);
  return result.rows;
}

}  // namespace whimbrel::detail
