#pragma once

#include <span>

#include "exec/schedule.h"

namespace whimbrel {

// Working space for one step at a time.
struct Desk {
  std::span<Port> ports;
  std::span<Facts> inferred;
};

// A schedule's variables, and a desk for each of its lanes, in the run's arena.
class Frame {
 public:
  Frame(const Schedule& schedule, const Compute& compute)
      : schedule_(schedule),
        memory_(compute.scratch<std::byte>(
            schedule.slots * sizeof(Value) +
            schedule.lanes * (schedule.most_outputs * sizeof(Facts) + schedule.most_operands * sizeof(Port)))) {
    std::byte* next = memory_.data();
    slots_ = construct<Value>(next, schedule.slots);
    inferred_ = construct<Facts>(next, schedule.lanes * schedule.most_outputs);
    ports_ = construct<Port>(next, schedule.lanes * schedule.most_operands);
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() {
    std::destroy(slots_.begin(), slots_.end());
    std::destroy(inferred_.begin(), inferred_.end());
  }

  Desk desk(int lane) const {
    return {ports_.subspan(lane * schedule_.most_operands, schedule_.most_operands),
            inferred_.subspan(lane * schedule_.most_outputs, schedule_.most_outputs)};
  }

  // A constant is never marked as last, so nothing writes through the pointer to one.
  Value* find(ValueId slot) const {
    if (slot >= 0) return &slots_[slot];
    return slot == kNoValue ? nullptr : const_cast<Value*>(&schedule_.plan.constants[constant_index(slot)]);
  }

  // Points the desk's ports at the action's inputs and outputs.
  void connect(const Action& action, const Desk& desk, FunctionRef<Port(int)> destination) const {
    const size_t count = action.step->inputs.size() + action.step->outputs.size();
    for (size_t i = 0; i < count; ++i) {
      const Operand& operand = schedule_.operands[action.first_operand + i];
      desk.ports[i] = operand.result >= 0 ? destination(operand.result) : Port{nullptr, operand.last};
      desk.ports[i].value = find(operand.slot);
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
