#pragma once

#include <cstdint>
#include <vector>

#include "exec/plan.h"

namespace whimbrel {

// Where a step finds an input or leaves an output.
struct Operand {
  // A variable's slot in the frame; kNoValue and constants are as in the plan.
  ValueId slot = kNoValue;
  // Of an input: the step is its last reader, and reads it only here.
  bool last = false;
  // Of an output: the requested result that will share its memory, or -1.
  int32_t result = -1;
};

struct Action {
  const Step* step;
  // That of the step, so that it can be prefetched before the step is read.
  const Operator* op;
  // The step's inputs and then its outputs are these of `operands`.
  uint32_t first_operand;
  uint32_t end_operand;
  // These slots of `releases` are emptied afterwards.
  uint32_t first_release;
  uint32_t end_release;
};

// The steps that some of a plan's outputs need, and when each value's memory can be used again. It holds for inputs of
// any shape.
struct Schedule {
  // `requested` are positions among the plan's outputs. With more than one thread, each value has a slot of its own, so
  // that the actions may run in any order that the data allows.
  Schedule(const Plan& whole, const std::vector<int>& requested, int most_threads = 1);

  const Plan& plan;
  const int threads;
  std::vector<Action> actions;
  std::vector<Operand> operands;
  std::vector<ValueId> releases;
  // A slot for each of the plan's inputs, or kNoValue where it is not needed.
  std::vector<ValueId> inputs;
  std::vector<Operand> results;
  // For each result: the input that it is a cache update of, and that nothing else reads; or -1.
  std::vector<int> updated_inputs;
  int slots = 0;
  // Of any one step.
  size_t most_operands = 0;
  size_t most_outputs = 0;
  // Lists the operators among the actions that the engine lacks; empty if there are none.
  std::string unsupported;
};

}  // namespace whimbrel
