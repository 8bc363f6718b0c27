#include "session/running/runner.h"

#include <algorithm>

#include "base/memory/buffer.h"
#include "exec/run.h"
#include "exec/stop_request.h"
#include "session/running/run_threads.h"
#include "session/running/trimmed_batch.h"

namespace whimbrel {
namespace {

void expect_all_on_host(const Inputs& inputs, const Strings& names, std::span<const Tensor> buffers,
                        std::string_view provider) {
  const auto expect = [&](const Tensor& tensor, std::string_view name) {
    if (tensor.device() == nullptr) return;
    fail(ErrorCode::InvalidArgument, "'{}' is on a device of {}, but must be in host memory for {}", name,
         tensor.device()->provider, provider);
  };
  for (const auto& [name, value] : inputs) {
    if (value.kind() == ValueKind::Tensor) expect(value.tensor(), name);
  }
  for (size_t i = 0; i < buffers.size(); ++i) expect(buffers[i], names[i]);
}

}  // namespace

Runner::Runner(std::shared_ptr<LoadedModel> model, const SessionOptions& options)
    : device_(find_provider(options.provider).open_device(options)),
      model_(std::move(model)),
      options_(options),
      skips_padding_(options.provider == kCpuProvider && options.optimization == OptimizationLevel::All &&
                     options.load_mode != LoadMode::MetadataOnly &&
                     std::ranges::count(options.disabled_passes, "skip_padded_rows") == 0),
      result_pool_(options.allocator || !options.use_arena || options.trim_after_run ? nullptr
                                                                                     : std::make_shared<ResultPool>()),
      result_allocator_(options.allocator ? options.allocator
                        : result_pool_    ? result_pool_
                                          : heap_allocator()),
      workspaces_(options.allocator ? options.allocator : page_allocator(), options.limits.max_live_bytes,
                  options.use_arena) {
  if (options.private_thread_pool) private_pool_.emplace();
}

Runner::~Runner() {
  if (result_pool_) result_pool_->close();
}

std::vector<Value> Runner::run(const Inputs& inputs, const Strings& names, const RunOptions& options,
                               std::span<const Tensor> buffers) {
  const StopRequest stop(options);
  std::vector<Value> results;
  model_->source().with_path_in_errors([&] {
    const RunRequest request = model_->description()->signature.bind(inputs, names);
    if (!device_) expect_all_on_host(inputs, names, buffers, options_.provider);
    const BoundOutputs outputs(names, buffers);
    const auto work = [&] {
      if (model_->delegate() != nullptr) {
        results = delegate(inputs, names, request, options, stop.if_possible());
      } else if (auto trimmed = run_trimmed(inputs, names, request, options, stop.if_possible())) {
        results = std::move(*trimmed);
      } else {
        const std::optional<LeftPadding> padding =
            may_skip_padding(inputs)
                ? find_left_padding(*model_, request, options.skip_padding || options_.skip_padding, stop.if_possible())
                : std::nullopt;
        results = execute(request, options, stop.if_possible(), outputs, padding ? &*padding : nullptr);
      }
      outputs.deliver(results);
    };
    options_.dedicated_run_threads ? on_run_thread(work, stop.if_possible()) : work();
  });
  if (result_pool_) result_pool_->end_run();
  return results;
}

std::string Runner::describe_padding() const {
  if (!skips_padding_) return "computed, because only the CPU provider skips it, with the pass skip_padded_rows";
  return whimbrel::describe_padding(*model_);
}

// The proof is for the model's own defaults, so none may be fed.
bool Runner::may_skip_padding(const Inputs& inputs) const {
  return skips_padding_ && inputs.size() == model_->description()->signature.inputs().size();
}

std::optional<std::vector<Value>> Runner::run_trimmed(const Inputs& inputs, const Strings& names,
                                                      const RunRequest& request, const RunOptions& options,
                                                      const StopSource* stop) {
  const Signature& signature = model_->description()->signature;
  if (!may_skip_padding(inputs)) return std::nullopt;
  const auto batch =
      TrimmedBatch::plan(*model_, request, {options.skip_padding || options_.skip_padding, options.row_lengths}, stop);
  if (!batch) return std::nullopt;
  RunOptions of_group = options;
  of_group.row_lengths.clear();
  // Each group's events count from its own start, and are moved to follow those of the group before.
  int64_t elapsed_ns = 0;
  const auto run_group = [&](const Inputs& part) {
    const size_t logged = options.events != nullptr ? options.events->size() : 0;
    std::vector<Value> results = execute(signature.bind(part, names), of_group, stop, {names, {}});
    const int64_t start_ns = elapsed_ns;
    for (NodeEvent& event :
         options.events != nullptr ? std::span(*options.events).subspan(logged) : std::span<NodeEvent>()) {
      event.start_ns += start_ns;
      elapsed_ns = std::max(elapsed_ns, event.start_ns + event.duration_ns);
    }
    return results;
  };
  return batch->run(run_group, options_.limits, result_allocator_);
}

std::vector<Value> Runner::execute(const RunRequest& request, const RunOptions& options, const StopSource* stop,
                                   const BoundOutputs& outputs, const LeftPadding* left_padding) {
  const Signature& signature = model_->description()->signature;
  const std::shared_ptr<const Schedule> schedule = model_->schedule(request, options_.inter_op_threads, stop);

  // A run for only some of the outputs may leave out the inputs that those do not need.
  const bool wants_all = request.graph.exposed.empty() && request.outputs.size() >= signature.outputs().size();
  std::vector<Value> inputs(request.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (request.inputs[i] != nullptr) {
      inputs[i] = *request.inputs[i];
    } else if (wants_all || schedule->inputs[i] != kNoValue) {
      signature.check_missing(i);
    }
  }
  const std::vector<Tensor> buffers = outputs.writable_during(*schedule, inputs);

  const Workspaces::Lease workspace(workspaces_);
  Run run(Compute(options_.intra_op_threads, workspace.arena(), stop, private_pool_ ? &*private_pool_ : nullptr),
          options_.limits, result_allocator_, options, device_.get());
  run.skip_padding = options.skip_padding || options_.skip_padding;
  run.row_lengths = options.row_lengths;
  run.left_padding = left_padding;
  return run.execute(*schedule, inputs, buffers,
                     [&](std::span<Value> results) { outputs.keep_on_device(results, *run.device()); });
}

std::vector<Value> Runner::delegate(const Inputs& inputs, Strings names, const RunRequest& request,
                                    const RunOptions& options, const StopSource* stop) const {
  for (const auto& [is_asked, what] : {std::pair{!request.graph.exposed.empty(), "give values between nodes"},
                                       {options.seed.has_value(), "take a seed"},
                                       {options.require_finite, "honour require_finite"},
                                       {options.verbose, "print its nodes"},
                                       {options.parallel_stats != nullptr || options.serial_tasks, "measure its loops"},
                                       {options.events && !options_.capture_placement, "log events"}}) {
    if (is_asked) fail(ErrorCode::InvalidArgument, "{} cannot {}", options_.provider, what);
  }
  const Signature& signature = model_->description()->signature;
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    if (request.inputs[i] == nullptr) signature.check_missing(i);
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
    std::ranges::move(model_->delegate()->take_events(), std::back_inserter(*options.events));
  return results;
}

Tensor Runner::to_device(const Tensor& host) const {
  if (!device_) fail(ErrorCode::InvalidArgument, "{} keeps no values on a device", options_.provider);
  expect_on_host(host);
  if (host.type() == ElementType::String || host.type() == ElementType::Undefined)
    fail(ErrorCode::InvalidArgument, "a tensor of type {} cannot be on a device", host.type());
  return device_->keep(host, options_.limits);
}

DeviceReport Runner::device_report() const {
  if (device_) return device_->report();
  DeviceReport report;
  if (model_->delegate() == nullptr) return report;
  for (const auto& [name, fact] : model_->delegate()->describe()) report.emplace_back("/" + name, fact);
  return report;
}

}  // namespace whimbrel
