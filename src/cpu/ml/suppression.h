// Greedy non-maximum suppression of boxes.
#pragma once

#include <optional>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

struct SuppressionRule {
  // Whether a box is its centre and its size, and not two corners.
  bool is_centred;
  int64_t most_boxes;
  // A box goes if its intersection over union with a better one is above this, which is at least 0.
  float most_overlap;
  // Only higher scores count.
  std::optional<float> least_score;
};

// Writes the indices of the boxes that stay, the best first, and returns their number. It runs on the calling thread.
int64_t suppress(const float* boxes, const float* scores, int64_t count, const SuppressionRule& rule, int64_t* chosen,
                 const Compute& compute);

}  // namespace whimbrel::cpu
