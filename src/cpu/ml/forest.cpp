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

// Inlined, it has too few registers left for the walks.
[[gnu::noinline]] void descend(const Forest::Node* nodes, Walks& walks) {
  std::array<uint32_t, kWalks> at = walks.node;
  for (uint32_t moved = 1; moved != 0;) {
    moved = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kWalks; ++i) {
      const Forest::Node& node = nodes[at[i]];
      const uint32_t next = node.children[static_cast<size_t>(walks.row[i][node.feature] <= node.threshold)];
      moved |= next ^ at[i];
      at[i] = next;
    }
  }
  walks.node = at;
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

void Forest::finish() {
  for (size_t i = 0, count = nodes.size(); i < count; ++i) {
    const Node given = nodes[i];
    width = std::max<int64_t>(width, given.feature + 1);
    if (given.passes == 0) continue;
    // A comparison with NaN is false, so the tests look for the outcomes that do not go the way of a missing value.
    const bool missing_passes = (given.passes & kMissing) != 0;
    const uint32_t wanted = (missing_passes ? ~given.passes : given.passes) & (kLess | kEqual | kGreater);
    const uint32_t hit = given.children[missing_passes ? 0 : 1];
    const uint32_t miss = given.children[missing_passes ? 1 : 0];
    const auto test = [&](bool negated, bool strict, uint32_t otherwise, uint32_t then) {
      const double bound = negated ? -given.threshold : given.threshold;
      const double below = bound == -HUGE_VAL ? NAN : std::nextafter(bound, -HUGE_VAL);
      return Node{strict ? below : bound, 2 * given.feature + (negated ? 1 : 0), kLess | kEqual, {otherwise, then}};
    };
    const auto second = static_cast<uint32_t>(nodes.size());
    if (wanted == kEqual) {
      nodes.push_back(test(true, false, miss, hit));
      nodes[i] = test(false, false, miss, second);
    } else if (wanted == (kLess | kGreater)) {
      nodes.push_back(test(true, true, miss, hit));
      nodes[i] = test(false, true, second, hit);
    } else {
      nodes[i] = test((wanted & kGreater) != 0, (wanted & kEqual) == 0, miss, hit);
    }
  }
}

void Forest::evaluate(const double* features, int64_t rows, int64_t stride, double* scores,
                      const Compute& compute) const {
  const int64_t block = std::clamp<int64_t>((rows + compute.threads() - 1) / compute.threads(), 1, kMostBlockRows);
  const Scratch<double> signed_rows = compute.scratch<double>(compute.threads() * block * 2 * width);
  compute.parallel_for((rows + block - 1) / block, [&](int64_t index, int worker) {
    const int64_t first = index * block;
    const int64_t count = std::min(block, rows - first);
    double* const both = signed_rows.data() + worker * block * 2 * width;
    double* next = both;
    for (int64_t row = first; row < first + count; ++row) {
      for (const double value : std::span(features + row * stride, width)) {
        *next++ = value;
        *next++ = -value;
      }
    }
    evaluate_block(*this, both, count, 2 * width, scores + first * targets);
  });
}

}  // namespace whimbrel::cpu
