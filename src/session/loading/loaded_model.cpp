#include "session/loading/loaded_model.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/memory/arena.h"
#include "base/threads/thread_pool.h"
#include "exec/stop_request.h"
#include "model/onnx/outline.h"
#include "passes/optimize.h"

namespace whimbrel {
namespace {

// Each further plan has its own packed weights; a schedule is small.
constexpr size_t kExtraPlans = 2;
constexpr size_t kSchedulesPerPlan = 32;

void expect_nodes(Graph& graph, const Strings& names) {
  if (names.empty()) return;
  std::set<std::string> missing(names.begin(), names.end());
  for_each_graph(graph, [&](const Graph& part) {
    for (const Node& node : part.nodes()) missing.erase(node.origins.front()->key());
  });
  if (!missing.empty())
    fail(ErrorCode::InvalidArgument, "float_nodes has '{}', which is no node of the model", *missing.begin());
}

}  // namespace

struct LoadedModel::Program {
  std::shared_ptr<const Plan> plan;
  MemoryBudget::Share weights;
  PackedRows packed_rows = PackedRows::Never;
  // By outputs and threads.
  RecentCache<std::pair<std::vector<int>, int>, const Schedule> schedules{kSchedulesPerPlan};
};

LoadedModel::LoadedModel(Source source, const SessionOptions& options, const StopSource* stop)
    : options_(options), operators_(options), source_(std::move(source)), others_(kExtraPlans) {
  source_.with_path_in_errors([&] { load(stop); });
}

LoadedModel::LoadedModel(const LoadedModel& original, const SessionOptions& options, const StopSource* stop)
    : options_(options), operators_(options), source_(original.source_), others_(kExtraPlans) {
  auto description = std::make_shared<ModelDescription>(*original.description_);
  const int64_t held_before = page_bytes_held();
  source_.with_path_in_errors([&] {
    delegate_ ? load_into_delegate(false) : compile_main(source_.reload(options_, stop), *description, stop);
  });
  count_weights(*description, held_before);
  description_ = std::move(description);
}

SessionOptions LoadedModel::options_for_sharing(SessionOptions options) const {
  const bool other_pins = !options.expected_external_sha256.empty() &&
                          options.expected_external_sha256 != options_.expected_external_sha256;
  if (other_pins || (!options.expected_sha256.empty() && options.expected_sha256 != options_.expected_sha256)) {
    fail(ErrorCode::IntegrityError,
         "a shared session cannot expect other digests than those that the model was loaded with");
  }
  const auto is_same = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.raw_data() == b.second.raw_data();
  };
  if (!options.initializers.empty() && !std::ranges::equal(options.initializers, options_.initializers, is_same))
    fail(ErrorCode::InvalidArgument, "a shared session cannot have other initializers than the model was loaded with");
  options.initializers = options_.initializers;
  options.external_files = options_.external_files;
  options.expected_sha256 = options_.expected_sha256;
  options.expected_external_sha256 = options_.expected_external_sha256;
  options.load_mode = options_.load_mode;
  options.external_data_folder = options_.external_data_folder;
  return options;
}

bool LoadedModel::suits(const SessionOptions& options) const {
  const auto shaping = [](const SessionOptions& o) {
    return std::tie(o.provider, o.device_id, o.provider_options, o.optimization, o.disabled_passes, o.low_memory,
                    o.precision, o.float_nodes, o.per_row_quantization, o.flush_denormals, o.limits);
  };
  // A delegate is the whole of a session, so one that has failed is not passed on to the session that replaces it.
  if (delegate_ && (delegate_->faulted() || options.capture_placement)) return false;
  return shaping(options) == shaping(options_) && options.custom_operators == options_.custom_operators;
}

void LoadedModel::compile_main(Model model, ModelDescription& description, const StopSource* stop) {
  const bool runs = options_.load_mode != LoadMode::MetadataOnly && !delegate_;
  main_request_ = description.signature.main_graph();
  const std::unique_ptr<Graph> graph = runs ? build_graph(model, main_request_, options_.limits) : nullptr;
  // Each weight now goes as soon as the graph is done with it.
  description.outline = std::make_shared<const Model>(outline_of(std::move(model)));
  if (!runs) return;
  expect_nodes(*graph, options_.float_nodes);
  description.precisions.clear();
  main_ = compile(*graph, stop, &description.precisions);
}

// Call it after the model's files are closed, so that their read buffers are not counted as weights.
void LoadedModel::count_weights(ModelDescription& description, int64_t held_before) {
  if (!main_) return;
  description.weight_bytes = page_bytes_held() - held_before;
  main_->weights.resize(std::max<int64_t>(description.weight_bytes, 0));
}

void LoadedModel::load(const StopSource* stop) {
  const int64_t held_before = page_bytes_held();
  Source::FirstLoad first = source_.load(options_, stop);
  auto description = std::make_shared<ModelDescription>(
      ModelDescription{Signature(first.model), first.model.metadata, source_.path(), first.model.bytes});
  if (!delegate_) description->signature.always_feed(std::move(first.defaults));
  compile_main(std::move(first.model), *description, stop);
  while (first.sha256.valid() && first.sha256.wait_for(StopRequest::kPollInterval) == std::future_status::timeout)
    check_load_stop(stop);
  if (first.sha256.valid()) description->sha256 = first.sha256.get();
  count_weights(*description, held_before);
  if (delegate_) load_into_delegate(true);
  description->trace = first.transfer->trace;
  description_ = std::move(description);
}

// The runtime gets the bytes that have passed our checks, and never a path.
void LoadedModel::load_into_delegate(bool is_first_load) {
  const Source::Bytes bytes = source_.serialize(options_, Delegate::kDataLocation, is_first_load);
  delegate_->load({bytes.model.data(), bytes.model.size()}, {bytes.external_data.data(), bytes.external_data.size()});
}

std::shared_ptr<LoadedModel::Program> LoadedModel::compile(Graph& graph, const StopSource* stop,
                                                           std::vector<NodePrecision>* precisions) const {
  operators_.claim_nodes(graph);
  optimize(graph, {operators_.registry(), options_.limits, options_.optimization, passes_left_out(options_), false,
                   options_.per_row_quantization, stop});
  auto program = std::make_shared<Program>();
  program->packed_rows = packed_rows_of(graph);
  // A private pool belongs to a session, and a model may outlive it, so the packing then has one of its own.
  std::optional<ThreadPool> pool;
  const Compute compute(options_.intra_op_threads, std::make_shared<Arena>(), nullptr,
                        options_.private_thread_pool ? &pool.emplace() : nullptr);
  const std::unique_ptr<Placer> placer = find_provider(options_.provider).make_placer(options_);
  program->plan =
      make_plan(graph, {operators_.registry(), compute, options_.low_memory, placer.get(), options_.precision,
                        options_.float_nodes, options_.flush_denormals, stop, precisions});
  return program;
}

std::shared_ptr<const Schedule> LoadedModel::schedule(const RunRequest& binding, int threads, const StopSource* stop) {
  if (!main_) fail(ErrorCode::InvalidArgument, "the session was loaded for its metadata only, and cannot run");
  const GraphRequest& request = binding.graph;
  const std::shared_ptr<Program> program = request == main_request_ ? main_ : others_.get(request, stop, [&] {
    const std::unique_ptr<Graph> graph = build_graph(source_.reload(options_, stop), request, options_.limits);
    return compile(*graph, stop);
  });
  return program->schedules.get({binding.outputs, threads}, stop, [&] {
    return std::shared_ptr<const Schedule>(new Schedule(*program->plan, binding.outputs, threads),
                                           [plan = program->plan](const Schedule* schedule) { delete schedule; });
  });
}

void LoadedModel::expect_supported() const {
  if (!main_) return;
  std::vector<int> outputs(description_->signature.outputs().size());
  std::iota(outputs.begin(), outputs.end(), 0);
  source_.with_path_in_errors([&] {
    if (const std::string lacking = Schedule(*main_->plan, outputs, 1).unsupported; !lacking.empty())
      fail(ErrorCode::UnsupportedOperator, "the model needs operators that are not supported: {}", lacking);
  });
}

PackedRows LoadedModel::packed_rows() const { return main_ ? main_->packed_rows : PackedRows::Never; }

std::shared_ptr<const PaddingProof> LoadedModel::padding_proof(PaddingSide side, const StopSource* stop) {
  return padding_proofs_.get(side, stop, [&] {
    return std::make_shared<const PaddingProof>(
        prove_padding({*description_->outline, options_}, description_->signature.inputs(), side));
  });
}

}  // namespace whimbrel
