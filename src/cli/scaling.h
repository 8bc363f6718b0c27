#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/text.h"

namespace whimbrel::cli {

/// What limits a model's speed on many cores. The loops are split for the session's threads, and timed on one, so the
/// machine at hand need not have that many.
struct Scaling {
  struct Node {
    std::string name;
    std::string op_type;
    int64_t loops = 0;
    /// Of all its loops together. 0 if it has none with more than one.
    int64_t tasks = 0;
    double ms = 0;
    /// The part outside its loops.
    double serial_ms = 0;
  };

  /// In running order, without those inside subgraphs, which count towards their owners.
  std::vector<Node> nodes;
  /// Of a whole run, from 0 to 1. It includes the time between the nodes.
  double serial_share = 0;
  /// In ordinary runs: how many threads took at least one task.
  size_t threads_with_tasks = 0;
};

/// It counts the threads over as many runs as were timed. Each time is the median of up to 20.
Scaling measure_scaling(const Arguments& arguments, const Session& session, const Inputs& inputs, size_t timed_runs);

Json to_json(const Scaling& scaling);
void print_scaling(const Scaling& scaling);

}  // namespace whimbrel::cli
