#include "cli/profile.h"

#include <algorithm>

namespace whimbrel::cli {

void Profile::add_run(EventLog log) {
  ++runs_;
  std::sort(log.begin(), log.end(), [](const NodeEvent& a, const NodeEvent& b) {
    return std::pair(a.start_ns, -a.duration_ns) < std::pair(b.start_ns, -b.duration_ns);
  });
  std::vector<const NodeEvent*> under_way;
  for (const NodeEvent& event : log) {
    while (!under_way.empty() && under_way.back()->start_ns + under_way.back()->duration_ns <= event.start_ns) {
      under_way.pop_back();
    }
    if (event.owner_index >= 0 && !under_way.empty()) totals_[under_way.back()->op_type].ns -= event.duration_ns;
    under_way.push_back(&event);
    Totals& totals = totals_[event.op_type];
    ++totals.calls;
    totals.ns += event.duration_ns;
    totals.flops += event.flops;
  }
}

std::vector<OperatorCost> Profile::costs() const {
  const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
  int64_t all_ns = 0;
  for (const auto& [op_type, totals] : totals_) all_ns += totals.ns;
  std::vector<OperatorCost> costs;
  for (const auto& [op_type, totals] : totals_) {
    costs.push_back({.op_type = op_type,
                     .calls = ratio(totals.calls, runs_),
                     .ms = ratio(totals.ns, runs_) / 1e6,
                     .share = ratio(totals.ns, all_ns),
                     .gflops = ratio(totals.flops, totals.ns)});
  }
  std::stable_sort(costs.begin(), costs.end(), [](const auto& a, const auto& b) { return a.ms > b.ms; });
  return costs;
}

}  // namespace whimbrel::cli
