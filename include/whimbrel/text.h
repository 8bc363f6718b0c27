#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/request.h"
#include "whimbrel/session.h"
#include "whimbrel/tokenizer.h"

// Models that take text, from a folder as Hugging Face's hub has them. They are in the library whimbrel::text.
namespace whimbrel {

struct TextOptions {
  /// Within the folder. Empty: model.onnx or onnx/model.onnx, or else the only ONNX file in those two places.
  std::string onnx_file = {};
  /// In place of the folder's: "cls", "mean", "max", "mean_sqrt_len_tokens", "weightedmean" or "lasttoken".
  std::string pooling = {};
  /// The most tokens of one input, in place of the folder's limit; 0 keeps that.
  std::int64_t max_length = 0;
  /// The most tokens of one run. With few threads a run has fewer, as that is faster.
  std::int64_t max_batch_tokens = 4096;
  /// The calls of similar size that may wait.
  std::int64_t queue_capacity = 256;
  /// On the CPU, per_row_quantization is always on, so that a text's result does not depend on the others.
  SessionOptions session = {};
};

struct TextInfo {
  /// Whether it gives a score for each label, as a reranker does, and no embedding.
  bool is_classifier = false;
  /// Of an embedding, or the number of labels.
  std::int64_t dimensions = 0;
  /// In tokens, with the special ones.
  std::int64_t max_length = 0;
  std::int64_t max_batch_tokens = 0;
  /// Several are joined by "+". Empty if the model's graph pools.
  std::string pooling = {};
  /// Whether it is the mean only because nothing says otherwise.
  bool is_pooling_guessed = false;
  /// Whether the folder has its embeddings scaled to a length of 1.
  bool normalizes = false;
  /// Whether the folder has a reranker's scores put through a sigmoid.
  bool uses_sigmoid = false;
  std::vector<std::string> labels = {};
  std::map<std::string, std::string> prompts = {};
  std::string default_prompt_name = {};
};

struct EmbedOptions {
  /// One of the folder's prompts, which is put before each text. Without it, that is the folder's default, if any.
  std::optional<std::string> prompt_name = std::nullopt;
  /// Without it, as the folder says.
  std::optional<bool> normalize = std::nullopt;
  /// Keeps only the first so many, before it normalises. 0 keeps all.
  std::int64_t dimensions = 0;
  /// Without it, on the side that the folder says.
  std::optional<Truncation> truncation = std::nullopt;
};

struct RerankOptions {
  /// Without it, as the folder says.
  std::optional<bool> sigmoid = std::nullopt;
  /// Each document is first cut to so many tokens. 0 leaves it to the model's limit.
  std::int64_t max_document_tokens = 0;
  std::optional<Truncation> truncation = std::nullopt;
};

struct TextFiles {
  std::filesystem::path onnx;
  /// The tokenizer, the settings and the weights of dense layers.
  std::vector<std::filesystem::path> others;
};

/// The files that a load reads, apart from external data. Throws InvalidModel, with the remedy, for a folder that lacks
/// an ONNX file or tokenizer.json.
WHIMBREL_API TextFiles find_text_files(const std::filesystem::path& folder, const std::string& onnx_file = {});

namespace detail {

/// Inputs that are ready for the model, and what is to become of its outputs.
struct TextJob {
  std::vector<std::vector<Token>> inputs = {};
  /// The first tokens of each input, which pooling leaves out.
  std::int64_t prompt_length = 0;
  /// 0 for all.
  std::int64_t dimensions = 0;
  bool normalizes = false;
  bool uses_sigmoid = false;
};

struct TextResult {
  /// A row for each input, unless there is an error.
  Tensor rows;
  std::exception_ptr error;
  /// When its first run began.
  Clock::TimePoint started;
};

/// For a server, which has loaded the model and has a pool of instances.
struct TextHost {
  Session session;
  /// Runs a batch in the session's place, on the calling thread, and returns all outputs.
  std::function<std::vector<Value>(const Inputs&, const RunOptions&)> execute;
  /// The batches of calls of similar size that may run at once.
  int parallel_batches = 1;
};

/// The core of Embedder and Reranker. Copies are the same model, and any threads may call it at once.
class WHIMBREL_API TextModel {
 public:
  /// The classes of size among calls. So many times `parallel_batches` runs may be under way.
  static constexpr int kLanes = 4;

  TextModel(const std::filesystem::path& folder, const TextOptions& options,
            std::optional<TextHost> host = std::nullopt);

  const TextInfo& info() const;
  const Tokenizer& tokenizer() const;
  const Session& session() const;
  /// That of the options, which may be empty. Throws InvalidArgument for an unknown name.
  std::string prompt(const std::optional<std::string>& name) const;
  FrameOptions framing(std::optional<Truncation> truncation) const;

  TextJob embedding_job(std::span<const std::string_view> texts, const EmbedOptions& options,
                        const RequestOptions& request = {}) const;
  TextJob ranking_job(std::string_view query, std::span<const std::string_view> documents, const RerankOptions& options,
                      const RequestOptions& request = {}) const;

  /// Unless it throws, `done` is called once, on any thread.
  void submit(TextJob job, const RequestOptions& request, WhenFull when_full,
              std::function<void(TextResult)> done) const;
  Tensor run(TextJob job, const RequestOptions& request) const;
  std::int64_t queued() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// Turns texts into vectors, as sentence-transformers does. The texts of concurrent calls share runs, and a small call
/// does not wait for a large one. Copies are the same model, and any threads may call it at once.
class WHIMBREL_API Embedder {
 public:
  explicit Embedder(const std::filesystem::path& folder, const TextOptions& options = {});

  /// A row of float32 for each text.
  Tensor embed(const std::vector<std::string>& texts, const EmbedOptions& options = {},
               const RequestOptions& request = {}) const;

  const TextInfo& info() const { return model_.info(); }
  const Tokenizer& tokenizer() const { return model_.tokenizer(); }

 private:
  detail::TextModel model_;
};

/// Scores documents for a query, as sentence-transformers' CrossEncoder does. It is shared as an Embedder is.
class WHIMBREL_API Reranker {
 public:
  explicit Reranker(const std::filesystem::path& folder, const TextOptions& options = {});

  /// A float32 for each document, in their order. A higher one is a better match.
  Tensor score(std::string_view query, const std::vector<std::string>& documents, const RerankOptions& options = {},
               const RequestOptions& request = {}) const;

  const TextInfo& info() const { return model_.info(); }
  const Tokenizer& tokenizer() const { return model_.tokenizer(); }

 private:
  detail::TextModel model_;
};

}  // namespace whimbrel
