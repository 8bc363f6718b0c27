/* Embedders and rerankers in C. They follow the rules of whimbrel.h, and are in the library whimbrel_text. Texts are
 * UTF-8. */
#ifndef WHIMBREL_TEXT_H
#define WHIMBREL_TEXT_H

#include "whimbrel/whimbrel.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct whimbrel_embedder whimbrel_embedder;
typedef struct whimbrel_reranker whimbrel_reranker;

/* The fields mean what those of TextOptions in text.h do. */
typedef struct whimbrel_text_options {
  size_t size;
  const whimbrel_session_options* session;
  const char* onnx_file;
  const char* pooling;
  int64_t max_length;
} whimbrel_text_options;

typedef struct whimbrel_embed_options {
  size_t size;
  const char* prompt_name;
  int64_t dimensions;
  /* Above 0 it normalises, below 0 it does not, and 0 is as the folder says. */
  int64_t normalize;
  /* A text that is too long is an error, and is not cut. */
  int64_t refuse_long_texts;
} whimbrel_embed_options;

WHIMBREL_API whimbrel_status whimbrel_embedder_open(const char* folder, const whimbrel_text_options* options,
                                                    whimbrel_embedder** embedder);
/* Gives a float32 tensor with a row for each text, for the caller to free. With null `lengths`, each text ends at a
 * zero byte. */
WHIMBREL_API whimbrel_status whimbrel_embedder_embed(const whimbrel_embedder* embedder, const char* const* texts,
                                                     const size_t* lengths, size_t count,
                                                     const whimbrel_embed_options* options,
                                                     const whimbrel_run_options* run, whimbrel_tensor** vectors);
WHIMBREL_API void whimbrel_embedder_free(whimbrel_embedder* embedder);

WHIMBREL_API whimbrel_status whimbrel_reranker_open(const char* folder, const whimbrel_text_options* options,
                                                    whimbrel_reranker** reranker);
/* Writes a score for each document. `lengths` are those of the documents, as above. */
WHIMBREL_API whimbrel_status whimbrel_reranker_score(const whimbrel_reranker* reranker, const char* query,
                                                     const char* const* documents, const size_t* lengths, size_t count,
                                                     const whimbrel_run_options* run, float* scores);
WHIMBREL_API void whimbrel_reranker_free(whimbrel_reranker* reranker);

#ifdef __cplusplus
}
#endif

#endif
