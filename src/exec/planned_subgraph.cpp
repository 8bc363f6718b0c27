#include "exec/planned_subgraph.h"

#include <algorithm>
#include <numeric>

#include "exec/run.h"

namespace whimbrel {
namespace {

std::vector<int> all_outputs(const Plan& plan) {
  std::vector<int> positions(plan.outputs.size());
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

class PlannedSubgraph final : public Subgraph {
 public:
  PlannedSubgraph(std::unique_ptr<Plan> plan, const Graph& graph, bool is_owners_result)
      : plan_(std::move(plan)),
        schedule_(*plan_, all_outputs(*plan_)),
        symbols_(graph.symbols()),
        is_owners_result_(is_owners_result) {
    for (const Edge* output : graph.outputs()) output_facts_.push_back(output->facts);
  }

  void run(Call& owner, std::span<Value> inputs, std::span<Value> outputs) const override {
    Run& run = static_cast<Run&>(owner.context());
    run.execute(schedule_, inputs, owner.captures(), outputs,
                [&](int result) { return is_owners_result_ ? owner.output_port(result) : Port(); });
    if (run.device() != nullptr && !is_owners_result_) run.device()->fetch(outputs);
  }

  const Facts& output_facts(int index) const override { return output_facts_[index]; }

  const Schedule& schedule() const { return schedule_; }

 private:
  std::unique_ptr<const Plan> plan_;
  Schedule schedule_;
  std::shared_ptr<Symbols> symbols_;  // The facts point into them.
  std::vector<Facts> output_facts_;
  bool is_owners_result_;
};

}  // namespace

std::shared_ptr<const Subgraph> planned_subgraph(std::unique_ptr<Plan> plan, const Graph& graph,
                                                 bool is_owners_result) {
  return std::make_shared<PlannedSubgraph>(std::move(plan), graph, is_owners_result);
}

std::vector<std::pair<int, int>> cache_updates_of_branches(std::span<const std::shared_ptr<const Subgraph>> branches,
                                                           int first_capture) {
  const auto schedule_of = [](const auto& branch) -> const Schedule& {
    return static_cast<const PlannedSubgraph&>(*branch).schedule();
  };
  std::vector<std::pair<int, int>> pairs;
  for (const auto& branch : branches) {
    const std::vector<int>& updated = schedule_of(branch).updated_inputs;
    for (int output = 0; output < std::ssize(updated); ++output) {
      const int capture = updated[output];
      const auto allows = [&](const auto& other) {
        const Schedule& schedule = schedule_of(other);
        return schedule.updated_inputs[output] == capture || schedule.inputs[capture] == kNoValue;
      };
      if (capture >= 0 && std::ranges::all_of(branches, allows)) pairs.emplace_back(output, first_capture + capture);
    }
  }
  return pairs;
}

}  // namespace whimbrel
