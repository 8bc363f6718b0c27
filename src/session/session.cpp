#include "whimbrel/session.h"

#include "base/platform/memory.h"
#include "exec/run.h"
#include "passes/passes.h"
#include "session/custom_operators.h"
#include "session/options.h"
#include "session/recent_cache.h"
#include "session/signature.h"
#include "session/source.h"
#include "session/workspaces.h"

namespace whimbrel {
namespace {

// Each further plan has its own packed weights; a schedule is small.
constexpr size_t kExtraPlans = 2;
constexpr size_t kSchedulesPerPlan = 32;

struct Program {
  std::unique_ptr<const Plan> plan;
  RecentCache<std::vector<int>, const Schedule> schedules{kSchedulesPerPlan};
};

class StopRequest final : public StopSource {
 public:
  explicit StopRequest(const RunOptions& options) : options_(options) {}

  // Null where nothing can stop the run.
  const StopSource* if_possible() const { return options_.stop_token.stop_possible() ? this : nullptr; }
  bool stop_requested() const noexcept override { return options_.stop_token.stop_requested(); }

 private:
  const RunOptions& options_;
};

}  // namespace

class Session::State {
 public:
  State(Source source, const SessionOptions& options)
      : options_(resolve(options)),
        operators_(options),
        source_(std::move(source)),
        result_allocator_(options.allocator ? options.allocator : heap_allocator()),
        workspaces_(options.allocator ? options.allocator : page_allocator(), options.limits.max_live_bytes) {
    source_.naming_errors([&] {
      Model model = source_.load(options_.limits, options_.keep_model);
      metadata_ = model.metadata;
      signature_.emplace(model);
      main_ = compile(std::move(model), {});
    });
    // The parsed model and the graph leave free pages in the heap.
    platform::trim_heap();
  }

  const SessionOptions& options() const { return options_; }
  const Signature& signature() const { return *signature_; }
  const ModelMetadata& metadata() const { return metadata_; }

  std::vector<Value> run(const Inputs& inputs, const Strings& names, const RunOptions& options) {
    std::vector<Value> results;
    source_.naming_errors([&] { results = execute(signature_->bind(inputs, names), options); });
    return results;
  }

 private:
  std::shared_ptr<Program> compile(Model model, const GraphRequest& request) const {
    const std::unique_ptr<Graph> graph = build_graph(model, request, options_.limits);
    model = {};  // Each weight now goes as soon as the graph is done with it.
    operators_.claim_nodes(*graph);
    optimize(*graph, {operators_.registry(), options_.limits, options_.optimization, options_.disabled_passes});
    auto program = std::make_shared<Program>();
    program->plan = make_plan(*graph, {operators_.registry(), options_.low_memory});
    return program;
  }

  std::shared_ptr<Program> program_for(const GraphRequest& request) {
    if (request == GraphRequest()) return main_;
    return others_.get(request, [&] { return compile(source_.load(options_.limits, options_.keep_model), request); });
  }

  std::vector<Value> execute(const Binding& binding, const RunOptions& options) {
    const std::shared_ptr<Program> program = program_for(binding.graph);
    const auto schedule = program->schedules.get(
        binding.outputs, [&] { return std::make_shared<const Schedule>(*program->plan, binding.outputs); });

    // A run for only some of the outputs may leave out the inputs that those do not need.
    const bool wants_all = binding.graph.exposed.empty() && binding.outputs.size() >= signature_->outputs().size();
    std::vector<Value> inputs(binding.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (binding.inputs[i] != nullptr) {
        inputs[i] = *binding.inputs[i];
      } else if (wants_all || schedule->inputs[i] != kNoValue) {
        signature_->check_missing(i);
      }
    }

    const Workspaces::Lease workspace(workspaces_);
    const StopRequest stop(options);
    Run run(Compute(options_.intra_op_threads, workspace.arena(), stop.if_possible()), options_.limits,
            result_allocator_, options);
    return run.execute(*schedule, inputs);
  }

  const SessionOptions options_;
  const SessionOperators operators_;
  Source source_;
  const std::shared_ptr<Allocator> result_allocator_;
  Workspaces workspaces_;
  ModelMetadata metadata_;
  std::optional<Signature> signature_;
  std::shared_ptr<Program> main_;
  // For runs that feed a default or ask for a value between nodes.
  RecentCache<GraphRequest, Program> others_{kExtraPlans};
};

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : Session(std::make_shared<State>(Source(path), options)) {}

Session Session::from_bytes(std::span<const std::byte> bytes, const SessionOptions& options,
                            std::shared_ptr<const void> owner) {
  return Session(std::make_shared<State>(Source(bytes, std::move(owner)), options));
}

const std::vector<ValueInfo>& Session::inputs() const { return state_->signature().inputs(); }
const std::vector<ValueInfo>& Session::overridable_initializers() const { return state_->signature().overridable(); }
const std::vector<ValueInfo>& Session::outputs() const { return state_->signature().outputs(); }
const ModelMetadata& Session::metadata() const { return state_->metadata(); }
int Session::intra_op_threads() const { return state_->options().intra_op_threads; }

std::vector<Value> Session::run(const Inputs& inputs, const std::vector<std::string>& names,
                                const RunOptions& options) const {
  return state_->run(inputs, names, options);
}

std::map<std::string, Value> Session::run_keeping_all(const Inputs& inputs, const RunOptions& options) const {
  const Strings& names = state_->signature().inner_names();
  std::vector<Value> values = run(inputs, names, options);
  std::map<std::string, Value> results;
  for (size_t i = 0; i < names.size(); ++i) results.emplace(names[i], std::move(values[i]));
  return results;
}

std::vector<Value> run_model(const std::filesystem::path& path, const Inputs& inputs, const SessionOptions& options) {
  return Session(path, options).run(inputs);
}

}  // namespace whimbrel
