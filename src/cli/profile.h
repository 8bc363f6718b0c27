#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "whimbrel/events.h"

namespace whimbrel::cli {

/// What one operator, or one node, costs in a mean run.
struct OperatorCost {
  /// Empty for an operator.
  std::string node;
  std::string op_type;
  double calls = 0;
  /// Without the nodes of its subgraphs.
  double ms = 0;
  /// Of all operators' time, from 0 to 1.
  double share = 0;
  double gflops = 0;
  bool is_generic = false;
};

/// Sums the events of runs by operator and by node.
class Profile {
 public:
  void add_run(EventLog log);

  /// The costliest first.
  std::vector<OperatorCost> costs() const { return costs_of(operators_); }
  std::vector<OperatorCost> node_costs() const { return costs_of(nodes_); }

 private:
  struct Totals {
    int64_t calls = 0;
    int64_t ns = 0;
    int64_t flops = 0;
    bool is_generic = false;
  };
  /// By the node's name and the operator.
  using Table = std::map<std::pair<std::string, std::string>, Totals>;

  std::array<Totals*, 2> totals_of(const NodeEvent& event);
  std::vector<OperatorCost> costs_of(const Table& table) const;

  Table operators_;
  Table nodes_;
  int runs_ = 0;
};

}  // namespace whimbrel::cli
