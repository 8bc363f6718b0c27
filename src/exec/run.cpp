#include "exec/run.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/memory/arena.h"
#include "base/mix.h"
#include "exec/node_events.h"
#include "ops/characters.h"
#include "ops/left_padding.h"

namespace whimbrel {
namespace {

int64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// A decoder streams its weights through the caches in every run, which evicts the plan. Each node would then start with
// a chain of misses all the way to memory, so its step, operator and constants are fetched a few nodes ahead.
constexpr size_t kPrefetchDistance = 2;

// Both must be inlined: GCC drops a call of a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_lines(const void* data, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kAlignment)
    __builtin_prefetch(static_cast<const char*>(data) + offset);
}

[[gnu::always_inline]] inline void prefetch(const Schedule& schedule, const Frame& frame, const Action& action) {
  constexpr size_t kUsualOperatorBytes = 192;
  prefetch_lines(action.step, sizeof(Step));
  prefetch_lines(action.op, kUsualOperatorBytes);
  for (uint32_t i = action.first_operand; i < action.end_operand; ++i) {
    if (schedule.operands[i].slot < kNoValue) prefetch_lines(frame.find(schedule.operands[i].slot), sizeof(Value));
  }
}

bool may_skip(const LeftPadding* padding, const Plan& plan, const Step& step) {
  return padding != nullptr && plan.owner_index < 0 && std::ranges::all_of(step.origins, [&](const auto& origin) {
           return padding->free_nodes->contains(origin->index);
         });
}

}  // namespace

Run::Run(Compute run_compute, const Limits& run_limits, const std::shared_ptr<Allocator>& result_allocator,
         const RunOptions& options, DeviceSession* device)
    : RunContext(std::move(run_compute), run_limits, result_allocator),
      options_(options),
      observed_(options.events != nullptr || options.verbose || options.require_finite),
      start_ns_(observed_ ? now_ns() : 0),
      seed_(options.seed),
      device_(device != nullptr ? device->begin_run(*this, options.stop_token.stop_possible() || options.deadline)
                                : nullptr) {
  if (options.events != nullptr || options.parallel_stats != nullptr || options.serial_tasks)
    compute.measure(&meter_.emplace(), options.serial_tasks);
}

std::vector<Value> Run::execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Tensor> buffers,
                                FunctionRef<void(std::span<Value>)> keep) {
  if (!schedule.unsupported.empty()) {
    fail(ErrorCode::UnsupportedOperator, "the run needs operators that are not supported: {}", schedule.unsupported);
  }
  std::vector<Value> results(schedule.results.size());
  execute(schedule, inputs, {}, results,
          [&](int result) { return Port{.leaves_run = true, .buffer = buffers.empty() ? nullptr : &buffers[result]}; });
  if (device_) {
    keep(results);
    device_->finish(results);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].kind() == ValueKind::Tensor && results[i].tensor().device() != nullptr) continue;
    if (buffers.empty() || buffers[i].type() == ElementType::Undefined) results[i] = detach(std::move(results[i]));
  }
  if (ParallelStats* stats = options_.parallel_stats; stats != nullptr && meter_) {
    const LoopMeter::Totals totals = meter_->totals();
    stats->loops += totals.loops;
    stats->tasks += totals.tasks;
    stats->parallel_ns += totals.nanoseconds;
    stats->threads.merge(meter_->threads());
  }
  return results;
}

void Run::execute(const Schedule& schedule, std::span<Value> inputs, std::span<const Port> captures,
                  std::span<Value> results, Destination destination) {
  if (inputs.size() + captures.size() != schedule.inputs.size() || results.size() != schedule.results.size()) {
    fail(ErrorCode::InvalidArgument, "graph '{}' takes {} inputs and has {} outputs, not {} and {}",
         schedule.plan.owner_attribute, schedule.inputs.size() - captures.size(), schedule.results.size(),
         inputs.size(), results.size());
  }
  compute.check_stop();
  const Frame frame(schedule, compute);
  for (size_t i = 0; i < schedule.inputs.size(); ++i) {
    Value* slot = frame.find(schedule.inputs[i]);
    if (slot != nullptr) *slot = i < inputs.size() ? std::move(inputs[i]) : Value(*captures[i - inputs.size()].value);
  }

  schedule.threads > 1 ? run_inter_op(schedule, frame, destination) : run_in_order(schedule, frame, destination);

  for (size_t i = 0; i < results.size(); ++i) {
    Value& result = *frame.find(schedule.results[i].slot);
    results[i] = schedule.results[i].last ? std::move(result) : Value(result);
  }
}

void Run::run_in_order(const Schedule& schedule, const Frame& frame, Destination destination) {
  const StepSlots slots = frame.step_slots(0);
  const std::span actions = schedule.actions;
  for (size_t index = 0; index < actions.size(); ++index) {
    const Action& action = actions[index];
    if (index + kPrefetchDistance < actions.size()) prefetch(schedule, frame, actions[index + kPrefetchDistance]);
    if (options_.between_nodes) options_.between_nodes();
    frame.connect(action, slots, destination);
    run_step(schedule.plan, *action.step, slots);
    for (uint32_t i = action.first_release; i < action.end_release; ++i) *frame.find(schedule.releases[i]) = {};
    compute.check_stop();
  }
}

void Run::run_step(const Plan& plan, const Step& step, const StepSlots& slots) {
  const size_t reads = step.inputs.size();
  const Call::Site site{.inputs = slots.ports.first(reads - step.captures),
                        .captures = slots.ports.subspan(reads - step.captures, step.captures),
                        .outputs = slots.ports.subspan(reads, step.outputs.size()),
                        .in_place = step.entry->in_place_inputs,
                        .random_stream = step.random_stream,
                        .left_padding = may_skip(left_padding, plan, step) ? left_padding : nullptr,
                        .precision = step.precision};
  const auto label = [&] { return step.origins.front()->label(); };
  try {
    if (limits.max_steps != Limits::kNone && ++steps_ > limits.max_steps) {
      fail(ErrorCode::LimitExceeded, "the run passes the limit of {} steps (max_steps)", limits.max_steps);
    }
    std::optional<DenormalScope> denormals;
    if (step.denormals != Denormals::KernelDecides) denormals.emplace(step.denormals);
    Call call(*this, site, slots.inferred.first(step.outputs.size()));
    if (device_) return run_step_with_device(plan, step, slots, call, site);
    observed_ ? run_step_observed(plan, step, call, site) : call.execute(*step.op, !step.entry->is_dynamic);
  } catch (const Error& cause) {
    fail(cause.code(), "{}: {}", label(), cause.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::OutOfMemory, "{}: out of memory", label());
  } catch (const std::length_error&) {
    fail(ErrorCode::LimitExceeded, "{}: a size is more than memory can address", label());
  } catch (const Undecided&) {
    fail(ErrorCode::Internal, "{}: a size is unknown at run time", label());
  }
}

// The step reads copies, so a value that is on the device stays there for its other readers.
void Run::run_step_with_device(const Plan& plan, const Step& step, const StepSlots& slots, Call& call,
                               const Call::Site& site) {
  std::vector<Value> copies;
  copies.reserve(step.placement.host_inputs.size());
  for (const int index : step.placement.host_inputs) {
    Port& port = slots.ports[index];
    if (port.value == nullptr) continue;
    port.value = &copies.emplace_back(port.is_last_read ? std::exchange(*port.value, {}) : Value(*port.value));
  }
  device_->fetch(copies);
  observed_ ? run_step_observed(plan, step, call, site) : call.execute(*step.op, !step.entry->is_dynamic);
}

void Run::run_step_observed(const Plan& plan, const Step& step, Call& call, const Call::Site& site) {
  NodeEvent event = begin_event(plan, step, site);
  const auto loop_totals = [&] { return meter_ ? meter_->totals() : LoopMeter::Totals(); };
  const LoopMeter::Totals before = loop_totals();
  const int64_t start = now_ns();
  call.execute(*step.op, !step.entry->is_dynamic);
  event.duration_ns = now_ns() - start;
  event.start_ns = start - start_ns_;
  event.flops = call.flops();
  event.is_generic = call.is_generic();
  const LoopMeter::Totals after = loop_totals();
  event.loops = after.loops - before.loops;
  event.tasks = after.tasks - before.tasks;
  event.parallel_ns = after.nanoseconds - before.nanoseconds;
  end_event(event, site);
  if (options_.verbose) print_event(event);
  if (options_.events != nullptr) {
    const std::lock_guard lock(mutex_);
    options_.events->push_back(std::move(event));
  }
  if (options_.require_finite) expect_finite(step, site, device());
}

// The caller may write to a result and keep it for ever, so it shares nothing with inputs, weights or the arena.
Value Run::detach(Value value) const {
  if (value.kind() == ValueKind::Sequence) {
    std::vector<Value> items = std::move(value).take_items();
    for (Value& item : items) item = detach(std::move(item));
    return Value::sequence(std::move(items));
  }
  if (value.kind() == ValueKind::Map) {
    Tensor keys = value.map_keys();
    Tensor values = value.map_values();
    value = {};
    return Value::map(detach(std::move(keys)).tensor(), detach(std::move(values)).tensor());
  }
  if (value.kind() == ValueKind::None) return value;
  const Tensor& tensor = value.tensor();
  if (tensor.owner().use_count() == 1 && allocated_by(tensor, *allocator)) return value;
  // A sequence may hold one tensor any number of times, and each becomes a copy here.
  compute.arena().charge(tensor.byte_size() + characters_in(tensor));
  Tensor copy = allocate_tensor(tensor.type(), tensor.shape(), allocator);
  copy_elements(tensor, copy);
  return copy;
}

uint64_t Run::next_seed(uint64_t stream) {
  const std::lock_guard lock(mutex_);
  if (!options_.seed && (stream & kOwnSeed) != 0) return mix(stream, draws_[stream]++);
  if (!seed_) {
    std::random_device entropy;
    seed_ = uint64_t{entropy()} << 32 | entropy();
  }
  return mix(mix(mix(0, *seed_), stream), draws_[stream]++);
}

}  // namespace whimbrel
