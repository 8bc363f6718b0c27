#include "exec/schedule.h"

#include <algorithm>
#include <map>

namespace whimbrel {
namespace {

struct Variable {
  // Reads that are still to come. A requested result counts as one.
  int reads = 0;
  int32_t result = -1;
  ValueId slot = kNoValue;
  // The step that last read it, and how often.
  const Step* reader = nullptr;
  int reads_by_reader = 0;
};

// Counts the variables' reads on the way.
std::vector<const Step*> needed_steps(const Plan& plan, std::vector<Variable>& variables) {
  std::vector<const Step*> steps;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    const auto is_read = [&](ValueId id) { return id >= 0 && variables[id].reads > 0; };
    if (std::none_of(step->outputs.begin(), step->outputs.end(), is_read)) continue;
    steps.push_back(&*step);
    for (const ValueId input : step->inputs) {
      if (input >= 0) ++variables[input].reads;
    }
    if (step->op && step->entry->is_view && step->inputs[0] >= 0 && is_read(step->outputs[0])) {
      int32_t& result = variables[step->inputs[0]].result;
      result = std::max(result, variables[step->outputs[0]].result);
    }
  }
  std::reverse(steps.begin(), steps.end());
  return steps;
}

std::vector<int> find_updated_inputs(const Plan& plan, const std::vector<const Step*>& steps,
                                     const std::vector<Variable>& variables, size_t results) {
  std::vector<int> updated(results, -1);
  // An input that is only returned is a cache with nothing to add.
  for (int input = 0; input < std::ssize(plan.inputs); ++input) {
    const Variable& cache = variables[plan.inputs[input]];
    if (cache.result >= 0 && cache.reads == 1) updated[cache.result] = input;
  }
  for (const Step* step : steps) {
    for (const auto& [output, input] : step->cache_updates) {
      if (output >= std::ssize(step->outputs) || input >= std::ssize(step->inputs)) continue;
      const auto cache = std::find(plan.inputs.begin(), plan.inputs.end(), step->inputs[input]);
      const int32_t result = step->outputs[output] >= 0 ? variables[step->outputs[output]].result : -1;
      if (result >= 0 && cache != plan.inputs.end() && variables[*cache].reads == 1)
        updated[result] = static_cast<int>(cache - plan.inputs.begin());
    }
  }
  return updated;
}

std::string list_unsupported(const std::vector<const Step*>& steps) {
  std::map<std::string_view, std::vector<std::string_view>> nodes_by_operator;
  for (const Step* step : steps) {
    for (const auto& [op, node] : step->unsupported) nodes_by_operator[op].push_back(node);
  }
  std::string text;
  for (const auto& [op, nodes] : nodes_by_operator) {
    text += fmt::format("{}{} at {}", text.empty() ? "" : "; ", op, nodes.front());
    if (nodes.size() > 1) text += fmt::format(" and {} more", nodes.size() - 1);
  }
  return text;
}

}  // namespace

Schedule::Schedule(const Plan& whole, const std::vector<int>& requested, int most_threads)
    : plan(whole), threads(most_threads) {
  std::vector<Variable> variables(plan.variables);
  for (size_t i = 0; i < requested.size(); ++i) {
    const ValueId id = plan.outputs[requested[i]];
    if (id < 0) continue;
    ++variables[id].reads;
    variables[id].result = static_cast<int32_t>(i);
  }
  const std::vector<const Step*> steps = needed_steps(plan, variables);
  unsupported = list_unsupported(steps);
  updated_inputs = find_updated_inputs(plan, steps, variables, requested.size());

  std::vector<ValueId> free_slots;
  const auto place = [&](ValueId id) {
    if (free_slots.empty()) free_slots.push_back(slots++);
    variables[id].slot = free_slots.back();
    free_slots.pop_back();
    return variables[id].slot;
  };
  for (const ValueId input : plan.inputs) inputs.push_back(variables[input].reads > 0 ? place(input) : kNoValue);

  for (const Step* step : steps) {
    Action action{
        step, step->op.get(), static_cast<uint32_t>(operands.size()), 0, static_cast<uint32_t>(releases.size()), 0};
    for (const ValueId id : step->inputs) {
      if (id < 0) {
        operands.push_back({id});
        continue;
      }
      Variable& input = variables[id];
      input.reads_by_reader = std::exchange(input.reader, step) == step ? input.reads_by_reader + 1 : 1;
      if (--input.reads == 0) releases.push_back(input.slot);
      operands.push_back({input.slot, input.reads == 0 && input.reads_by_reader == 1});
    }
    for (const ValueId id : step->outputs) {
      operands.push_back(id < 0 ? Operand{} : Operand{place(id), false, variables[id].result});
      if (id >= 0 && variables[id].reads == 0) releases.push_back(variables[id].slot);
    }
    if (threads == 1) free_slots.insert(free_slots.end(), releases.begin() + action.first_release, releases.end());
    action.end_operand = static_cast<uint32_t>(operands.size());
    action.end_release = static_cast<uint32_t>(releases.size());
    actions.push_back(action);
    most_operands = std::max(most_operands, step->inputs.size() + step->outputs.size());
    most_outputs = std::max(most_outputs, step->outputs.size());
  }

  for (const int position : requested) {
    const ValueId id = plan.outputs[position];
    results.push_back(id < 0 ? Operand{id} : Operand{variables[id].slot, --variables[id].reads == 0});
  }
}

}  // namespace whimbrel
