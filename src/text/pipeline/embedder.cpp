#include "text/json_file.h"
#include "whimbrel/text.h"

namespace whimbrel {

Embedder::Embedder(const std::filesystem::path& folder, const TextOptions& options) : model_(folder, options) {
  if (info().is_classifier)
    text::invalid("{}: it gives scores, and no embeddings; load it as a reranker", folder.string());
}

Tensor Embedder::embed(const std::vector<std::string>& texts, const EmbedOptions& options,
                       const RequestOptions& request) const {
  return model_.run(model_.embedding_job(std::vector<std::string_view>(texts.begin(), texts.end()), options, request),
                    request);
}

Reranker::Reranker(const std::filesystem::path& folder, const TextOptions& options) : model_(folder, options) {
  if (!info().is_classifier)
    text::invalid("{}: it gives embeddings, and no scores; load it as an embedder", folder.string());
  if (info().dimensions != 1)
    text::invalid("{}: it gives {} scores, but a reranker gives one", folder.string(), info().dimensions);
}

Tensor Reranker::score(std::string_view query, const std::vector<std::string>& documents, const RerankOptions& options,
                       const RequestOptions& request) const {
  const std::vector<std::string_view> views(documents.begin(), documents.end());
  return model_.run(model_.ranking_job(query, views, options, request), request).reshaped({std::ssize(documents)});
}

}  // namespace whimbrel
