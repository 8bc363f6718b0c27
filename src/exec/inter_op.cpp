// Runs the independent branches of a graph on several threads.
#include <condition_variable>
#include <exception>
#include <queue>

#include "base/threads/thread_pool.h"
#include "exec/run.h"

namespace whimbrel {
namespace {

// Which actions can start, and which values are still needed. Its user holds one lock around every call.
class Progress {
 public:
  Progress(const Schedule& schedule, const Frame& frame)
      : schedule_(schedule),
        frame_(frame),
        reads_(schedule.slots),
        readers_(schedule.slots),
        waits_(schedule.actions.size()) {
    std::vector<bool> is_made(schedule.slots);
    for (size_t index = 0; index < schedule.actions.size(); ++index) {
      for (const Operand& input : inputs_of(index)) {
        if (input.slot < 0) continue;
        ++reads_[input.slot];
        if (!is_made[input.slot]) continue;
        readers_[input.slot].push_back(index);
        ++waits_[index];
      }
      for (const Operand& output : outputs_of(index)) {
        if (output.slot >= 0) is_made[output.slot] = true;
      }
      if (waits_[index] == 0) ready_.push(index);
    }
    for (const Operand& result : schedule.results) {
      if (result.slot >= 0) ++reads_[result.slot];
    }
  }

  bool has_ready() const { return !ready_.empty(); }
  bool is_done() const { return finished_ == schedule_.actions.size(); }

  // The earliest that is ready, which keeps as few values alive as running in order would.
  size_t start(const StepSlots& slots, Run::Destination destination) {
    const size_t index = ready_.top();
    ready_.pop();
    frame_.connect(schedule_.actions[index], slots, destination);
    const std::span inputs = inputs_of(index);
    for (size_t i = 0; i < inputs.size(); ++i)
      slots.ports[i].is_last_read = inputs[i].slot >= 0 && reads_[inputs[i].slot] == 1;
    return index;
  }

  void finish(size_t index) {
    for (const Operand& input : inputs_of(index)) {
      if (input.slot >= 0 && --reads_[input.slot] == 0) *frame_.find(input.slot) = {};
    }
    for (const Operand& output : outputs_of(index)) {
      if (output.slot < 0) continue;
      if (reads_[output.slot] == 0) *frame_.find(output.slot) = {};
      for (const size_t reader : readers_[output.slot]) {
        if (--waits_[reader] == 0) ready_.push(reader);
      }
    }
    ++finished_;
  }

 private:
  std::span<const Operand> inputs_of(size_t index) const {
    const Action& action = schedule_.actions[index];
    return std::span(schedule_.operands).subspan(action.first_operand, action.step->inputs.size());
  }

  std::span<const Operand> outputs_of(size_t index) const {
    const Action& action = schedule_.actions[index];
    return std::span(schedule_.operands)
        .subspan(action.first_operand + action.step->inputs.size(), action.step->outputs.size());
  }

  const Schedule& schedule_;
  const Frame& frame_;
  // By slot.
  std::vector<int> reads_;
  std::vector<std::vector<size_t>> readers_;
  // By action: the inputs that are not made yet.
  std::vector<int> waits_;
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready_;
  size_t finished_ = 0;
};

}  // namespace

void Run::run_inter_op(const Schedule& schedule, const Frame& frame, Destination destination) {
  Progress progress(schedule, frame);
  std::mutex mutex;
  std::condition_variable changed;
  std::exception_ptr error;

  compute.pool().run(schedule.threads, [&](int thread) {
    const StepSlots slots = frame.step_slots(thread);
    std::unique_lock lock(mutex);
    try {
      for (;;) {
        changed.wait(lock, [&] { return error || progress.is_done() || progress.has_ready(); });
        if (error || progress.is_done()) return;
        const size_t index = progress.start(slots, destination);
        if (progress.has_ready()) changed.notify_one();
        lock.unlock();
        run_step(schedule.plan, *schedule.actions[index].step, slots);
        compute.check_stop();
        lock.lock();
        progress.finish(index);
        if (progress.is_done()) changed.notify_all();
      }
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      if (!error) error = std::current_exception();
      changed.notify_all();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace whimbrel
