#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <vector>

namespace whimbrel {

// The padding before each row of a batch, where the session has proven that no result reads it.
struct LeftPadding {
  // Of the batch, and of each row without its padding. None is 0.
  int64_t length;
  std::vector<int64_t> lengths;
  // The nodes of the file, by index, that may write any ordinary numbers at padded positions.
  std::shared_ptr<const std::set<int64_t>> free_nodes;
};

}  // namespace whimbrel
