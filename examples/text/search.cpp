// Prints how well each document matches a query: the product of their embeddings, and a reranker's score.
#include <whimbrel/text.h>

#include <cstdio>
#include <numeric>

int main(int count, char** arguments) try {
  if (count < 5) return std::fputs("usage: search EMBEDDER_FOLDER RERANKER_FOLDER QUERY DOCUMENT...\n", stderr), 2;
  const std::string query = arguments[3];
  const std::vector<std::string> documents(arguments + 4, arguments + count);

  const whimbrel::Embedder embedder(arguments[1]);
  const whimbrel::Tensor wanted = embedder.embed({query});
  const whimbrel::Tensor vectors = embedder.embed(documents);
  const whimbrel::Tensor scores = whimbrel::Reranker(arguments[2]).score(query, documents);

  const std::span<const float> first = wanted.values<float>();
  for (size_t i = 0; i < documents.size(); ++i) {
    const float product =
        std::inner_product(first.begin(), first.end(), vectors.data<float>() + i * first.size(), 0.0F);
    std::printf("%9.6f %9.6f  %s\n", product, scores.data<float>()[i], documents[i].c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
