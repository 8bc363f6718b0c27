// What the batching analysis is asked, and what it answers.
#pragma once

#include <cmath>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/graph/graph.h"

// Whether requests that share a run get the answers that they would get alone. Requests are stacked along the first
// axis of each input, and may be padded at the end of their length axes.
namespace whimbrel {

struct RowQuestion {
  struct Input {
    // The axes that are as long as the request's sequence.
    std::vector<int> length_axes;
    // None where the padding may hold any finite numbers.
    std::optional<double> pad_value = 0;
  };
  // For each input of the graph.
  std::vector<Input> inputs;
  // Without it, all requests of a batch have one length.
  bool pads = false;
  // The padding comes before each row. A row alone would number its positions otherwise, so this asks only whether
  // any result at a real position reads a padded one.
  bool pads_left = false;
  bool per_row_quantization = false;
};

struct RowVerdict {
  enum class Finding {
    Right,
    Wrong,
    Unknown,
    // Dynamic quantization takes one range from all that a run is given.
    SharesRange,
  };
  struct Output {
    // None for an output that is the same for every request.
    std::optional<int> row_axis;
    std::vector<int> length_axes;
  };

  Finding finding = Finding::Unknown;
  // Unless it is Right: the name of the node that decided it, if one did, and a sentence that names that node.
  std::string node = {};
  std::string reason = {};

  // The rest is for Right.
  std::vector<Output> outputs = {};
  // The lengths for which it holds.
  int64_t shortest = 1;
  int64_t longest = INT64_MAX;
  // The inputs whose padding hides keys from a softmax. A query that sees no real key weighs the hidden ones too, so
  // each row of these inputs must start with a real position. If the mask differs between queries, as a sliding
  // window does, all of a request's own positions must be real.
  std::vector<int> masks = {};
  bool masks_differ_by_query = false;
  // The least by which any of those masks lowers a score.
  double least_penalty = HUGE_VAL;
  // For padding on the left: the nodes, by their index in the file, whose results are [rows, length, ...] and may hold
  // any ordinary numbers at padded positions.
  std::set<int64_t> free_nodes = {};
};

}  // namespace whimbrel
