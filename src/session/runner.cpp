#include "session/runner.h"

#include <algorithm>

#include "exec/run.h"
#include "session/diagnostics.h"
#include "session/run_threads.h"
#include "session/stop_request.h"

namespace whimbrel {
namespace {

bool overlaps(const Tensor& tensor, const Value& value) {
  if (value.kind() == ValueKind::Sequence) {
    return std::any_of(value.items().begin(), value.items().end(),
                       [&](const Value& item) { return overlaps(tensor, item); });
  }
  if (value.kind() != ValueKind::Tensor) return false;
  const auto start = [](const Tensor& part) { return reinterpret_cast<uintptr_t>(part.raw_data()); };
  const Tensor& other = value.tensor();
  return start(tensor) < start(other) + other.byte_size() && start(other) < start(tensor) + tensor.byte_size();
}

bool is_same_tensor(const Tensor& tensor, const Value& value) {
  return value.kind() == ValueKind::Tensor && value.tensor().raw_data() == tensor.raw_data() &&
         value.tensor().type() == tensor.type() && value.tensor().shape() == tensor.shape();
}

void check_apart(const OutputBuffers& buffers) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (!overlaps(buffers[i].second, buffers[j].second)) continue;
      fail(ErrorCode::InvalidArgument, "the buffers for '{}' and '{}' overlap", buffers[j].first, buffers[i].first);
    }
  }
}

// The buffers that a run may write to while it still reads its inputs. One that is also an input, as a recurrent state
// often is, is left out and filled at the end, unless it is a cache that is updated where it lies.
std::vector<Tensor> safe_homes(const OutputBuffers& buffers, const std::vector<Value>& inputs,
                               const Schedule& schedule) {
  std::vector<Tensor> homes;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Tensor& buffer = buffers[i].second;
    bool is_read = false;
    for (int j = 0; j < std::ssize(inputs) && !is_read; ++j)
      is_read = overlaps(buffer, inputs[j]) && (schedule.updated_inputs[i] != j || !is_same_tensor(buffer, inputs[j]));
    homes.push_back(is_read ? Tensor() : buffer);
  }
  return homes;
}

void deliver(std::vector<Value>& results, const OutputBuffers& buffers) {
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [name, buffer] = buffers[i];
    if (results[i].kind() != ValueKind::Tensor) {
      fail(ErrorCode::InvalidArgument, "output '{}' is not a tensor, so it cannot go in a buffer", name);
    }
    Tensor& result = results[i].tensor();
    if (result.type() != buffer.type() || result.shape() != buffer.shape()) {
      fail(ErrorCode::InvalidArgument, "output '{}' is {}{}, but its buffer is {}{}", name, result.type(),
           result.shape(), buffer.type(), buffer.shape());
    }
    // A result may be a view of an input that one of the buffers is about to overwrite.
    const auto is_overwritten = [&](const auto& other) { return overlaps(other.second, result); };
    if (result.raw_data() != buffer.raw_data() && std::any_of(buffers.begin(), buffers.end(), is_overwritten))
      result = result.clone();
  }
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor target = buffers[i].second;
    copy_elements(results[i].tensor(), target);
  }
  results.clear();
}

}  // namespace

Runner::Runner(std::shared_ptr<LoadedModel> model, const SessionOptions& options)
    : device_(open_device(options)),
      model_(std::move(model)),
      options_(options),
      result_allocator_(options.allocator ? options.allocator : heap_allocator()),
      workspaces_(options.allocator ? options.allocator : page_allocator(), options.limits.max_live_bytes,
                  options.use_arena) {
  if (options.private_thread_pool) private_pool_.emplace();
}

std::vector<Value> Runner::run(const Inputs& inputs, const Strings& names, const RunOptions& options,
                               const OutputBuffers* buffers) {
  const StopRequest stop(options);
  std::vector<Value> results;
  model_->source().naming_errors([&] {
    const Binding binding = model_->description()->signature.bind(inputs, names);
    if (buffers != nullptr) check_apart(*buffers);
    const auto work = [&] {
      results = model_->delegate() != nullptr ? delegate(inputs, names, binding, options, stop.if_possible(), buffers)
                                              : execute(binding, options, stop.if_possible(), buffers);
    };
    options_.dedicated_run_threads ? on_run_thread(work, stop.if_possible()) : work();
  });
  return results;
}

std::vector<Value> Runner::execute(const Binding& binding, const RunOptions& options, const StopSource* stop,
                                   const OutputBuffers* buffers) {
  const Signature& signature = model_->description()->signature;
  const std::shared_ptr<const Schedule> schedule = model_->schedule(binding, options_.inter_op_threads, stop);

  // A run for only some of the outputs may leave out the inputs that those do not need.
  const bool wants_all = binding.graph.exposed.empty() && binding.outputs.size() >= signature.outputs().size();
  std::vector<Value> inputs(binding.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (binding.inputs[i] != nullptr) {
      inputs[i] = *binding.inputs[i];
    } else if (wants_all || schedule->inputs[i] != kNoValue) {
      signature.check_missing(i);
    }
  }
  const std::vector<Tensor> homes =
      buffers != nullptr ? safe_homes(*buffers, inputs, *schedule) : std::vector<Tensor>();

  const Workspaces::Lease workspace(workspaces_);
  Run run(Compute(options_.intra_op_threads, workspace.arena(), stop, private_pool_ ? &*private_pool_ : nullptr),
          options_.limits, result_allocator_, options, device_.get());
  run.skip_padding = options.skip_padding || options_.skip_padding;
  run.row_lengths = options.row_lengths;
  std::vector<Value> results = run.execute(*schedule, inputs, homes);
  if (buffers != nullptr) deliver(results, *buffers);
  return results;
}

std::vector<Value> Runner::delegate(const Inputs& inputs, Strings names, const Binding& binding,
                                    const RunOptions& options, const StopSource* stop,
                                    const OutputBuffers* buffers) const {
  for (const auto& [is_asked, what] : {std::pair{!binding.graph.exposed.empty(), "give values between nodes"},
                                       {options.seed.has_value(), "take a seed"},
                                       {options.require_finite, "honour require_finite"},
                                       {options.verbose, "print its nodes"},
                                       {options.events && !options_.capture_placement, "log events"}}) {
    if (is_asked) fail(ErrorCode::InvalidArgument, "{} cannot {}", options_.provider, what);
  }
  const Signature& signature = model_->description()->signature;
  for (size_t i = 0; i < binding.inputs.size(); ++i) {
    if (binding.inputs[i] == nullptr) signature.check_missing(i);
  }
  if (names.empty()) std::ranges::transform(signature.outputs(), std::back_inserter(names), &ValueInfo::name);
  const auto check_stop = [&] {
    if (stop != nullptr && stop->stop_requested())
      fail(ErrorCode::Cancelled, "the run was cancelled: {}", stop->reason());
  };
  check_stop();
  std::vector<Value> results = model_->delegate()->run(inputs, names, options.stop_token);
  check_stop();
  if (options.events != nullptr)
    std::ranges::move(events_of_profile(model_->delegate()->take_profile()), std::back_inserter(*options.events));
  if (buffers != nullptr) deliver(results, *buffers);
  return results;
}

DeviceReport Runner::device_report() const {
  if (device_) return device_->report();
  DeviceReport report;
  if (model_->delegate() == nullptr) return report;
  for (const auto& [name, fact] : model_->delegate()->describe()) report.emplace_back("/" + name, fact);
  return report;
}

}  // namespace whimbrel
