// The C interface of the text library, into which it is compiled.
#include "whimbrel/text.h"

#include <algorithm>

#include "c_api/boundary.h"
#include "whimbrel/whimbrel_text.h"

using namespace whimbrel;
using namespace whimbrel::c_api;

struct whimbrel_embedder : Embedder {};
struct whimbrel_reranker : Reranker {};

namespace {

TextOptions read_text_options(const whimbrel_text_options* given) {
  const whimbrel_text_options options = read_struct(given);
  return {.onnx_file = options.onnx_file != nullptr ? options.onnx_file : "",
          .pooling = options.pooling != nullptr ? options.pooling : "",
          .max_length = options.max_length,
          .session = read_session_options(options.session)};
}

std::vector<std::string> read_texts(const char* const* texts, const size_t* lengths, size_t count) {
  std::vector<std::string> all;
  for (size_t i = 0; i < count; ++i) {
    const char* const text = required(required(texts, "texts")[i], "a text");
    all.emplace_back(text, lengths != nullptr ? lengths[i] : std::strlen(text));
  }
  return all;
}

}  // namespace

whimbrel_status whimbrel_embedder_open(const char* folder, const whimbrel_text_options* options,
                                       whimbrel_embedder** embedder) {
  return guarded([&] {
    whimbrel_embedder*& out = result(embedder, "embedder");
    out = new whimbrel_embedder{Embedder(required(folder, "folder"), read_text_options(options))};
  });
}

whimbrel_status whimbrel_embedder_embed(const whimbrel_embedder* embedder, const char* const* texts,
                                        const size_t* lengths, size_t count, const whimbrel_embed_options* given,
                                        const whimbrel_run_options* run, whimbrel_tensor** vectors) {
  return guarded([&] {
    whimbrel_tensor*& out = result(vectors, "vectors");
    const whimbrel_embed_options options = read_struct(given);
    EmbedOptions settings{.dimensions = options.dimensions};
    if (options.prompt_name != nullptr) settings.prompt_name = options.prompt_name;
    if (options.normalize != 0) settings.normalize = options.normalize > 0;
    if (options.refuse_long_texts != 0) settings.truncation = Truncation::Refuse;
    out = new_tensor(required(embedder, "embedder")
                         ->embed(read_texts(texts, lengths, count), settings, read_cancellation(read_struct(run))));
  });
}

void whimbrel_embedder_free(whimbrel_embedder* embedder) { delete embedder; }

whimbrel_status whimbrel_reranker_open(const char* folder, const whimbrel_text_options* options,
                                       whimbrel_reranker** reranker) {
  return guarded([&] {
    whimbrel_reranker*& out = result(reranker, "reranker");
    out = new whimbrel_reranker{Reranker(required(folder, "folder"), read_text_options(options))};
  });
}

whimbrel_status whimbrel_reranker_score(const whimbrel_reranker* reranker, const char* query,
                                        const char* const* documents, const size_t* lengths, size_t count,
                                        const whimbrel_run_options* run, float* scores) {
  return guarded([&] {
    if (count > 0) required(scores, "scores");
    const Tensor found = required(reranker, "reranker")
                             ->score(required(query, "query"), read_texts(documents, lengths, count), {},
                                     read_cancellation(read_struct(run)));
    std::copy_n(found.data<float>(), count, scores);
  });
}

void whimbrel_reranker_free(whimbrel_reranker* reranker) { delete reranker; }
