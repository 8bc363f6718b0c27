#pragma once

#include <span>

#include "exec/schedule.h"

namespace whimbrel {

// Working space for one step at a time.
struct StepSlots {
  std::span<Port> ports;
  std::span<Facts> inferred;
};

// A schedule's variables, and step slots for each of its threads, in the run's arena.
class Frame {
 public:
  Frame(const Schedule& schedule, const Compute& compute)
      : schedule_(schedule),
        memory_(compute.scratch<std::byte>(
            schedule.slots * sizeof(Value) +
            schedule.threads * (schedule.most_outputs * sizeof(Facts) + schedule.most_operands * sizeof(Port)))) {
    std::byte* next = memory_.data();
    slots_ = construct<Value>(next, schedule.slots);
    inferred_ = construct<Facts>(next, schedule.threads * schedule.most_outputs);
    ports_ = construct<Port>(next, schedule.threads * schedule.most_operands);
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() {
    std::destroy(slots_.begin(), slots_.end());
    std::destroy(inferred_.begin(), inferred_.end());
  }

  StepSlots step_slots(int thread) const {
    return {ports_.subspan(thread * schedule_.most_operands, schedule_.most_operands),
            inferred_.subspan(thread * schedule_.most_outputs, schedule_.most_outputs)};
  }

  // A constant is never marked as last, so nothing writes through the pointer to one.
  Value* find(ValueId slot) const {
    if (slot >= 0) return &slots_[slot];
    return slot == kNoValue ? nullptr : const_cast<Value*>(&schedule_.plan.constants[constant_index(slot)]);
  }

  // Points the ports of `step_slots` at the action's inputs and outputs.
  void connect(const Action& action, const StepSlots& step_slots, FunctionRef<Port(int)> destination) const {
    const size_t count = action.end_operand - action.first_operand;
    for (size_t i = 0; i < count; ++i) {
      const Operand& operand = schedule_.operands[action.first_operand + i];
      step_slots.ports[i] = operand.result >= 0 ? destination(operand.result) : Port{.is_last_read = operand.last};
      step_slots.ports[i].value = find(operand.slot);
    }
  }

 private:
  template <class T>
  static std::span<T> construct(std::byte*& next, size_t count) {
    T* first = reinterpret_cast<T*>(std::exchange(next, next + count * sizeof(T)));
    std::uninitialized_default_construct_n(first, count);
    return {first, count};
  }

  const Schedule& schedule_;
  Scratch<std::byte> memory_;
  std::span<Value> slots_;
  std::span<Facts> inferred_;
  std::span<Port> ports_;
};

}  // namespace whimbrel
