#pragma once

#include <cstdint>
#include <vector>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

// Decision trees over rows of features. It is immutable once built, so any threads may evaluate it.
struct Forest {
  // How a feature compares with a threshold. A branch's `passes` is the sum of those that take its second child.
  static constexpr uint32_t kMissing = 1;
  static constexpr uint32_t kLess = 2;
  static constexpr uint32_t kEqual = 4;
  static constexpr uint32_t kGreater = 8;

  // A leaf is a node whose children are both itself. The nodes form no other cycle.
  struct Node {
    double threshold = 0;
    uint32_t feature = 0;
    uint32_t passes = 0;
    uint32_t children[2] = {};
  };
  struct Vote {
    double weight;
    int64_t target;
  };
  enum class Aggregate { Average, Sum, Min, Max };

  std::vector<Node> nodes;
  std::vector<uint32_t> roots;
  // Node i has the votes from first_vote[i] to first_vote[i + 1].
  std::vector<uint32_t> first_vote;
  std::vector<Vote> votes;
  int64_t targets = 0;
  // The features that it reads, once finished.
  int64_t width = 0;
  Aggregate aggregate = Aggregate::Sum;

  // Call it once, when all is set. It rewrites each branch to take its second child just where a feature, or that
  // feature's negation, is at most the threshold.
  void finish();

  // scores[rows, targets] from features[rows, stride]. A target that gets no vote scores 0.
  void evaluate(const double* features, int64_t rows, int64_t stride, double* scores, const Compute& compute) const;
};

}  // namespace whimbrel::cpu
