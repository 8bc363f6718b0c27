#pragma once

#include <map>
#include <string>
#include <vector>

#include "whimbrel/events.h"

namespace whimbrel::cli {

/// What one operator costs in a mean run.
struct OperatorCost {
  std::string op_type;
  double calls = 0;
  /// Without the nodes of its subgraphs.
  double ms = 0;
  /// Of all operators' time, from 0 to 1.
  double share = 0;
  double gflops = 0;
};

/// Sums the events of runs by operator.
class Profile {
 public:
  void add_run(EventLog log);

  /// The costliest first.
  std::vector<OperatorCost> costs() const;

 private:
  struct Totals {
    int64_t calls = 0;
    int64_t ns = 0;
    int64_t flops = 0;
  };

  std::map<std::string, Totals> totals_;
  int runs_ = 0;
};

}  // namespace whimbrel::cli
