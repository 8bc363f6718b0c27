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
    if (event.owner_index >= 0 && !under_way.empty()) {
      for (Totals* owner : totals_of(*under_way.back())) owner->ns -= event.duration_ns;
    }
    under_way.push_back(&event);
    for (Totals* totals : totals_of(event)) {
      ++totals->calls;
      totals->ns += event.duration_ns;
      totals->flops += event.flops;
      totals->is_generic |= event.is_generic;
    }
  }
}

std::array<Profile::Totals*, 2> Profile::totals_of(const NodeEvent& event) {
  const std::string name = event.name.empty() ? "#" + std::to_string(event.index) : event.name;
  return {&operators_[{"", event.op_type}], &nodes_[{name, event.op_type}]};
}

std::vector<OperatorCost> Profile::costs_of(const Table& table) const {
  const auto ratio = [](int64_t a, int64_t b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
  int64_t all_ns = 0;
  for (const auto& [key, totals] : table) all_ns += totals.ns;
  std::vector<OperatorCost> costs;
  for (const auto& [key, totals] : table) {
    costs.push_back({.node = key.first,
                     .op_type = key.second,
                     .calls = ratio(totals.calls, runs_),
                     .ms = ratio(totals.ns, runs_) / 1e6,
                     .share = ratio(totals.ns, all_ns),
                     .gflops = ratio(totals.flops, totals.ns),
                     .is_generic = totals.is_generic});
  }
  std::stable_sort(costs.begin(), costs.end(), [](const auto& a, const auto& b) { return a.ms > b.ms; });
  return costs;
}

}  // namespace whimbrel::cli
