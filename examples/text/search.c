/* The same as search.cpp, in C. */
#include <stdio.h>
#include <stdlib.h>
#include <whimbrel/whimbrel_text.h>

static void check(whimbrel_status status) {
  if (status == WHIMBREL_OK) return;
  fprintf(stderr, "%s\n", whimbrel_last_error());
  exit(1);
}

int main(int count, char** arguments) {
  if (count < 5) return fputs("usage: search_in_c EMBEDDER_FOLDER RERANKER_FOLDER QUERY DOCUMENT...\n", stderr), 2;
  /* The query, and then the documents. */
  const char* const* texts = (const char* const*)arguments + 3;
  const size_t documents = (size_t)count - 4;

  whimbrel_embedder* embedder = NULL;
  whimbrel_tensor* vectors = NULL;
  check(whimbrel_embedder_open(arguments[1], NULL, &embedder));
  check(whimbrel_embedder_embed(embedder, texts, NULL, documents + 1, NULL, NULL, &vectors));

  whimbrel_reranker* reranker = NULL;
  float* scores = malloc(documents * sizeof(float));
  check(whimbrel_reranker_open(arguments[2], NULL, &reranker));
  check(whimbrel_reranker_score(reranker, texts[0], texts + 1, NULL, documents, NULL, scores));

  const size_t width = (size_t)whimbrel_tensor_shape(vectors)[1];
  const float* rows = whimbrel_tensor_data(vectors).data;
  for (size_t i = 0; i < documents; ++i) {
    float product = 0;
    for (size_t j = 0; j < width; ++j) product += rows[j] * rows[(i + 1) * width + j];
    printf("%9.6f %9.6f  %s\n", product, scores[i], texts[i + 1]);
  }
  free(scores);
  whimbrel_tensor_free(vectors);
  whimbrel_reranker_free(reranker);
  whimbrel_embedder_free(embedder);
  return 0;
}
