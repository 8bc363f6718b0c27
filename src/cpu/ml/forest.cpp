#include "cpu/ml/forest.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace whimbrel::cpu {
namespace {

// A walk down a tree is a chain of dependent loads with branches that cannot be predicted. So this many walks advance
// together without branching, and their loads overlap.
constexpr int kWalks = 8;
// The rows of a block share each tree while it is in cache.
constexpr int64_t kMostBlockRows = 256;

struct Walks {
  std::array<uint32_t, kWalks> node;
  std::array<const double*, kWalks> row;
};

void descend(const Forest::Node* nodes, Walks& walks) {
  for (uint32_t moved = 1; moved != 0;) {
    moved = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kWalks; ++i) {
      const Forest::Node& node = nodes[walks.node[i]];
      const double value = walks.row[i][node.feature];
      // 1 if less, 2 if equal, 4 if greater, and 0 for a NaN.
      const int at_most = value <= node.threshold;
      const int at_least = value >= node.threshold;
      const int outcome = at_most + 4 * at_least - 3 * (at_most & at_least);
      const uint32_t next = node.children[node.passes >> outcome & 1];
      moved |= next ^ walks.node[i];
      walks.node[i] = next;
    }
  }
}

void count_votes(const Forest& forest, uint32_t leaf, double* scores) {
  const Forest::Vote* vote = forest.votes.data() + forest.first_vote[leaf];
  const Forest::Vote* end = forest.votes.data() + forest.first_vote[leaf + 1];
  for (; vote != end; ++vote) {
    double& score = scores[vote->target];
    switch (forest.aggregate) {
      case Forest::Aggregate::Min:
        score = std::fmin(score, vote->weight);
        break;
      case Forest::Aggregate::Max:
        score = std::fmax(score, vote->weight);
        break;
      default:
        score += vote->weight;
    }
  }
}

void evaluate_block(const Forest& forest, const double* features, int64_t rows, int64_t width, double* scores) {
  // For an extreme, NaN stands for no vote yet.
  const bool is_extreme = forest.aggregate == Forest::Aggregate::Min || forest.aggregate == Forest::Aggregate::Max;
  std::fill_n(scores, rows * forest.targets, is_extreme ? NAN : 0.0);
  size_t tree = 0;
  int64_t row = 0;
  while (tree < forest.roots.size()) {
    Walks walks;
    std::array<double*, kWalks> results;
    int count = 0;
    for (; count < kWalks && tree < forest.roots.size(); ++count) {
      walks.node[count] = forest.roots[tree];
      walks.row[count] = features + row * width;
      results[count] = scores + row * forest.targets;
      if (++row < rows) continue;
      row = 0;
      ++tree;
    }
    std::fill(walks.node.begin() + count, walks.node.end(), walks.node[0]);
    std::fill(walks.row.begin() + count, walks.row.end(), walks.row[0]);
    descend(forest.nodes.data(), walks);
    for (int i = 0; i < count; ++i) count_votes(forest, walks.node[i], results[i]);
  }
  for (double& score : std::span(scores, rows * forest.targets)) {
    if (is_extreme && std::isnan(score)) score = 0;
    if (forest.aggregate == Forest::Aggregate::Average) score /= static_cast<double>(forest.roots.size());
  }
}

}  // namespace

void Forest::evaluate(const double* features, int64_t rows, int64_t width, double* scores,
                      const Compute& compute) const {
  const int64_t block = std::clamp<int64_t>((rows + compute.threads() - 1) / compute.threads(), kWalks, kMostBlockRows);
  compute.parallel_for((rows + block - 1) / block, [&](int64_t index, int) {
    const int64_t first = index * block;
    evaluate_block(*this, features + first * width, std::min(block, rows - first), width, scores + first * targets);
  });
}

}  // namespace whimbrel::cpu
