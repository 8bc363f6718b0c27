#include "session/loaded_model.h"

#include "passes/passes.h"

namespace whimbrel {
namespace {

// Each further plan has its own packed weights; a schedule is small.
constexpr size_t kExtraPlans = 2;
constexpr size_t kSchedulesPerPlan = 32;

}  // namespace

struct LoadedModel::Program {
  std::shared_ptr<const Plan> plan;
  // By outputs and lanes.
  RecentCache<std::pair<std::vector<int>, int>, const Schedule> schedules{kSchedulesPerPlan};
};

LoadedModel::LoadedModel(Source source, const SessionOptions& options)
    : options_(options), operators_(options), source_(std::move(source)), others_(kExtraPlans) {
  source_.naming_errors([&] { load(); });
}

void LoadedModel::load() {
  const int64_t held_before = page_bytes_held();
  Source::FirstLoad first = source_.load(options_);
  auto description = std::make_shared<ModelDescription>(
      ModelDescription{Signature(first.model), first.model.metadata, source_.path(), first.model.bytes});
  if (options_.load_mode != LoadMode::MetadataOnly) {
    main_ = compile(std::move(first.model), {});
    description->weight_bytes = page_bytes_held() - held_before;
  }
  if (first.sha256.valid()) description->sha256 = first.sha256.get();
  description->trace = first.transfer->trace;
  description_ = std::move(description);
}

std::shared_ptr<LoadedModel::Program> LoadedModel::compile(Model model, const GraphRequest& request) const {
  const std::unique_ptr<Graph> graph = build_graph(model, request, options_.limits);
  model = {};  // Each weight now goes as soon as the graph is done with it.
  operators_.claim_nodes(*graph);
  optimize(*graph, {operators_.registry(), options_.limits, options_.optimization, options_.disabled_passes, false,
                    options_.per_row_quantization});
  auto program = std::make_shared<Program>();
  program->plan = make_plan(*graph, {operators_.registry(), options_.low_memory});
  return program;
}

std::shared_ptr<const Schedule> LoadedModel::schedule(const Binding& binding, int lanes) {
  if (!main_) fail(ErrorCode::InvalidArgument, "the session was loaded for its metadata only, and cannot run");
  const GraphRequest& request = binding.graph;
  const std::shared_ptr<Program> program =
      request == GraphRequest() ? main_
                                : others_.get(request, [&] { return compile(source_.reload(options_), request); });
  return program->schedules.get({binding.outputs, lanes}, [&] {
    return std::shared_ptr<const Schedule>(new Schedule(*program->plan, binding.outputs, lanes),
                                           [plan = program->plan](const Schedule* schedule) { delete schedule; });
  });
}

}  // namespace whimbrel
