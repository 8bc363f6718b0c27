#include "server/models/served_model.h"

#include "server/runtime/log.h"

namespace whimbrel::server {
namespace {

using TimePoint = Clock::TimePoint;
using Values = std::vector<Value>;

constexpr std::chrono::seconds kLongestWarmUp{10};
constexpr size_t kMostBatchSizes = 1024;

TimePoint now() { return std::chrono::steady_clock::now(); }

SessionOptions session_options(const ModelSettings& settings, int threads) {
  return {.provider = settings.provider,
          .device_id = static_cast<int>(settings.device),
          .intra_op_threads = threads,
          .precision = parse_precision(settings.precision),
          .per_row_quantization = settings.per_row_quantization,
          .skip_padding = settings.skip_padding,
          .limits = settings.strict ? Limits::strict() : Limits(),
          .expected_sha256 = settings.sha256,
          .expected_external_sha256 = settings.external_sha256,
          .compute_sha256 = false,
          .float_nodes = settings.float_nodes};
}

Session load(const ModelSource& source, const std::stop_token& stop) {
  if (!source.problem.empty()) reject("{}", source.problem);
  const std::string& provider = source.settings.provider;
  if (source.settings.needs_gpu && (provider == ModelSettings().provider || provider == "cpu"))
    reject("its config.pbtxt asks for KIND_GPU, but its provider is the CPU; name a GPU provider, or ask for KIND_CPU");
  SessionOptions options = session_options(source.settings, static_cast<int>(source.settings.threads));
  options.trim_after_load = true;
  options.stop_token = stop;
  return Session(source.file, options);
}

// A server has its machine to itself, so the limits that a pool keeps inside another program do not apply. Concurrent
// runs share the cores, and more of them make up for a model that is too small to use many threads.
PoolOptions pool_options(const ModelSource& source, int cores) {
  const ModelSettings& settings = source.settings;
  const auto threads =
      static_cast<int>(settings.threads > 0 ? settings.threads : std::max<int64_t>(cores / settings.instances, 1));
  // A text model's runs keep their places while they give way to each other.
  const int least = source.text_folder.empty() ? 1 : detail::TextModel::kLanes;
  return {.instances = static_cast<int>(settings.instances),
          .threads_per_instance = threads,
          .concurrency_per_instance =
              std::max(settings.concurrency > 0 ? static_cast<int>(settings.concurrency) : threads / 2, least),
          .queue_capacity = settings.queue_capacity};
}

BatcherOptions batcher_options(const ModelSettings& settings) {
  const std::chrono::duration<double, std::milli> wait(settings.max_wait_ms);
  return {.max_rows = settings.max_batch_rows,
          .max_tokens = settings.max_batch_tokens,
          .max_wait = std::chrono::duration_cast<std::chrono::nanoseconds>(wait),
          .queue_capacity = (settings.queue_capacity + settings.instances - 1) / settings.instances,
          .max_padding = settings.max_padding};
}

int64_t rows_of(const Inputs& inputs) {
  return inputs.empty() || inputs[0].second.tensor().rank() == 0 ? 1 : inputs[0].second.tensor().shape()[0];
}

}  // namespace

// What the pool executes: a request's inputs, or a batch's.
struct ServedModel::Execution {
  const Inputs* inputs = nullptr;
  // Empty for all.
  std::vector<std::string> outputs = {};
  int64_t rows = 1;
  std::vector<int64_t> row_lengths = {};
  std::function<void()> between_nodes = nullptr;
  TimePoint started = {};
  TimePoint ended = {};
};

struct ServedModel::Job {
  std::shared_ptr<ServedModel> model;
  std::shared_ptr<TensorExchange> exchange;
  InferRequest request = {};
  // Places in the signature's outputs.
  std::vector<size_t> chosen = {};
  Execution run = {};
  InstanceBatcher* queue = nullptr;
  // The tensor batcher's form of the inputs.
  detail::Payload item = nullptr;
  Values results = {};
  TimePoint decoding = now();
  TimePoint queued = {};
};

ServedModel::ServedModel(std::string name, ModelSource source, Workers& workers, Gate& gate, bool log_requests,
                         const std::stop_token& stop)
    : name_(std::move(name)),
      version_(std::to_string(source.version)),
      source_(std::move(source)),
      workers_(workers),
      gate_(gate),
      log_requests_(log_requests),
      loading_(stop),
      weights_(load(source_, stop)),
      signature_(weights_),
      pool_(
          [this](const InstanceContext& context, const std::stop_token& closing) {
            return std::make_shared<Session>(build_instance(context, closing));
          },
          [this](void* instance, const detail::Payload& run, std::stop_token cancel) {
            return std::make_shared<Values>(
                execute(*static_cast<Session*>(instance), *static_cast<Execution*>(run.get()), std::move(cancel)));
          },
          pool_options(source_, weights_.intra_op_threads())) {
  for (const std::string& output : signature_.left_out) {
    log(Level::Warning, "output_left_out",
        {{"model", name_},
         {"version", version_},
         {"message", fmt::format("the protocol cannot carry output '{}'", output)}});
  }
  if (source_.settings.max_batch_rows > (source_.settings.batching_is_implied ? 1 : 0)) start_batching();
  if (!source_.text_folder.empty()) start_text();
}

Session ServedModel::build_instance(const InstanceContext& context, const std::stop_token& closing) {
  Session instance = weights_.share(session_options(source_.settings, context.threads));
  const bool is_first = context.index == 0 && context.generation == 0;
  std::string unsplittable;
  try {
    std::vector<std::string> names;
    for (const ValueInfo& output : signature_.outputs) names.push_back(output.name);
    const Values results =
        instance.run(signature_.sample_inputs(), names,
                     {.stop_token = context.generation == 0 ? loading_ : closing, .deadline = now() + kLongestWarmUp});
    for (size_t i = 0; is_first && i < results.size(); ++i) {
      if (results[i].kind() != ValueKind::Tensor) continue;
      const Tensor& result = results[i].tensor();
      signature_.outputs[i].element_type = result.type();
      if (result.rank() == 0 || result.shape()[0] != 1)
        unsplittable = fmt::format("output '{}' has shape {} for one row", names[i], to_string(result.shape()));
    }
  } catch (const Error& error) {
    // The warm-up's generated inputs may be invalid for a working model, so only other errors fail the load.
    const ErrorCode code = error.code();
    if (code != ErrorCode::InvalidArgument && code != ErrorCode::LimitExceeded && code != ErrorCode::Cancelled) throw;
    if (is_first) log(Level::Info, "not_warmed", {{"model", name_}, {"version", version_}, {"message", error.what()}});
  }
  if (source_.settings.max_batch_rows > 0 && !source_.settings.batching_is_implied && !unsplittable.empty()) {
    signature_.check_batchable();
    reject("batching is on, but {}", unsplittable);
  }
  return instance;
}

Values ServedModel::run_on_pool(const Inputs& inputs, const RunOptions& options) {
  const auto run = std::make_shared<Execution>(Execution{.inputs = &inputs,
                                                         .rows = rows_of(inputs),
                                                         .row_lengths = options.row_lengths,
                                                         .between_nodes = options.between_nodes});
  return pool_.run(run, {.stop_token = options.stop_token}, WhenFull::Block).take<Values>();
}

void ServedModel::start_text() {
  const ModelSettings& settings = source_.settings;
  const TextOptions options{settings.onnx_file,        settings.pooling,        settings.max_length,
                            settings.max_batch_tokens, settings.queue_capacity, session_options(settings, 0)};
  const auto on_pool = std::bind_front(&ServedModel::run_on_pool, this);
  if (text_
          .emplace(source_.text_folder, options,
                   detail::TextHost{weights_, on_pool, static_cast<int>(settings.instances)})
          .info()
          .is_pooling_guessed) {
    log(Level::Warning, "pooling_guessed",
        {{"model", name_}, {"message", "its folder does not say how to pool, so the mean is used; --pooling chooses"}});
  }
  // The trial run was no request.
  const std::lock_guard lock(mutex_);
  statistics_ = {};
}

void ServedModel::start_batching() {
  const ModelSettings& settings = source_.settings;
  if (!settings.batching_is_implied) signature_.check_batchable();
  const auto on_pool = std::bind_front(&ServedModel::run_on_pool, this);
  const detail::TensorBatching& batching = batching_.emplace(
      weights_, TensorBatcherOptions{batcher_options(settings), settings.pad, on_pool,
                                     settings.max_batch_rows > 1 && !settings.batching_is_implied ? BatchMode::Stack
                                                                                                  : BatchMode::Apart});
  const BatchingDiagnostics decision = batching.diagnostics();
  log(decision.mode == BatchMode::Apart ? Level::Warning : Level::Info, "batching",
      {{"model", name_},
       {"version", version_},
       {"mode", to_string(decision.mode)},
       {"proof", decision.is_proven ? "graph" : "spot checks"},
       {"message", decision.reason}});
  while (std::ssize(batchers_) < settings.instances) add_batcher(batching);
}

void ServedModel::add_batcher(const detail::TensorBatching& batching) {
  const auto timed = [this, batching](const std::vector<detail::Payload>& jobs, const std::stop_token& stop) {
    std::vector<detail::Payload> items;
    for (const detail::Payload& job : jobs) items.push_back(std::move(static_cast<Job*>(job.get())->item));
    const TimePoint started = now();
    std::vector<detail::Outcome> outcomes = batching(items, stop);
    // A request that is cancelled finishes while its batch goes on.
    const std::lock_guard lock(mutex_);
    for (const detail::Payload& job : jobs) {
      static_cast<Job*>(job.get())->run.started = started;
      static_cast<Job*>(job.get())->run.ended = now();
    }
    return outcomes;
  };
  batchers_.emplace_back(timed, batcher_options(source_.settings));
}

Values ServedModel::execute(const Session& instance, Execution& run, std::stop_token stop) {
  gate_.wait_for_room(stop);
  run.started = now();
  Values results =
      instance.run(*run.inputs, run.outputs,
                   {.row_lengths = run.row_lengths, .stop_token = std::move(stop), .between_nodes = run.between_nodes});
  run.ended = now();
  const std::lock_guard lock(mutex_);
  ++statistics_.executions;
  statistics_.batch_rows.add(static_cast<double>(run.rows));
  auto& by_rows = statistics_.compute_by_batch_rows;
  if (by_rows.size() < kMostBatchSizes || by_rows.contains(run.rows)) by_rows[run.rows].add(run.ended - run.started);
  return results;
}

void ServedModel::infer(std::shared_ptr<TensorExchange> exchange) {
  const auto job = std::make_shared<Job>(Job{shared_from_this(), std::move(exchange)});
  try {
    job->request = job->exchange->decode();
    signature_.check(job->request.inputs);
    job->chosen = signature_.choose(job->request.outputs);
    size_t bytes = job->request.id.size();
    for (const auto& input : job->request.inputs) bytes += footprint(input.second.tensor());
    job->exchange->pass.hold(bytes);
    submit(job);
  } catch (...) {
    finish(*job, std::current_exception());
  }
}

RequestOptions ServedModel::request_options(const Exchange& exchange, const Scheduling& scheduling) const {
  const ModelSettings& settings = source_.settings;
  RequestOptions options{.stop_token = exchange.stop_token, .priority = scheduling.priority};
  if (scheduling.timeout) options.deadline = exchange.arrived + *scheduling.timeout;
  if (options.priority == 0 || (settings.priority_levels > 0 && options.priority > settings.priority_levels))
    options.priority = settings.default_priority_level > 0 ? settings.default_priority_level : INT64_MAX;
  return options;
}

void ServedModel::submit(const std::shared_ptr<Job>& job) {
  const RequestOptions options = request_options(*job->exchange, job->request.scheduling);
  job->queued = now();
  if (batching_ && submit_to_batcher(*batching_, job, options)) return;
  if (batching_) job->run.rows = rows_of(job->request.inputs);
  job->run.inputs = &job->request.inputs;
  for (const size_t place : job->chosen) job->run.outputs.push_back(signature_.outputs[place].name);
  pool_.submit({job, &job->run}, options, WhenFull::Refuse,
               [this, job](const detail::Outcome& outcome) { on_outcome(job, outcome); });
}

bool ServedModel::submit_to_batcher(const detail::TensorBatching& batching, const std::shared_ptr<Job>& job,
                                    const RequestOptions& options) {
  // The request owns its tensors, so cancelling needs no copy.
  detail::BatchItem item = batching.item(job->request.inputs, {});
  if (item.group.empty()) return false;
  // Requests that cannot share a run do not wait for each other.
  if (batching.diagnostics().mode != BatchMode::Pad) item.group += fmt::format("/{}", item.length);
  job->run.rows = item.rows;
  job->item = std::exchange(item.payload, job);
  job->queue = &*std::min_element(batchers_.begin(), batchers_.end(),
                                  [](auto& a, auto& b) { return a.unfinished < b.unfinished; });
  ++job->queue->unfinished;
  job->queue->batcher.submit(std::move(item), options, WhenFull::Refuse,
                             [this, job](const detail::Outcome& outcome) { on_outcome(job, outcome); });
  return true;
}

void ServedModel::on_outcome(const std::shared_ptr<Job>& job, const detail::Outcome& outcome) {
  try {
    Values results = outcome.take<Values>();
    size_t bytes = 0;
    for (size_t i = 0; i < job->chosen.size(); ++i) {
      // A batch computes all outputs.
      Value& result = job->results.emplace_back(std::move(results[job->queue != nullptr ? job->chosen[i] : i]));
      if (result.kind() != ValueKind::Tensor || datatype_of(result.tensor().type()).empty())
        reject("the protocol cannot carry output '{}'; ask for the others", signature_.outputs[job->chosen[i]].name);
      bytes += footprint(result.tensor());
    }
    if (bytes < Workers::kLeastOffloadedBytes) return reply(*job);
    job->exchange->pass.hold_regardless(bytes);
    workers_.post([this, job] { reply(*job); });
  } catch (...) {
    finish(*job, std::current_exception());
  }
}

void ServedModel::reply(Job& job) {
  const InferRequest& request = job.request;
  try {
    InferReply reply{name_, version_, request.id};
    for (size_t i = 0; i < job.chosen.size(); ++i) {
      const std::optional<bool> binary = request.outputs.empty() ? std::nullopt : request.outputs[i].binary;
      reply.outputs.push_back({signature_.outputs[job.chosen[i]].name, std::move(job.results[i].tensor()),
                               binary.value_or(request.binary_outputs)});
    }
    job.exchange->encode(reply);
  } catch (...) {
    return finish(job, std::current_exception());
  }
  finish(job, nullptr);
}

void ServedModel::finish(Job& job, const std::exception_ptr& failure) {
  if (job.queue != nullptr) --job.queue->unfinished;
  std::unique_lock lock(mutex_);
  const Progress progress{
      job.request.id, job.request.scheduling.timeout, job.run.rows, job.decoding, job.queued, job.run.started,
      job.run.ended};
  lock.unlock();
  conclude(*std::exchange(job.exchange, nullptr), progress, failure);
}

RequestError ServedModel::refusal_for(const Exchange& exchange, const Progress& progress,
                                      const std::exception_ptr& failure) const {
  const RequestError refusal = RequestError::from(failure);
  if (refusal.status() == Status::Cancelled && progress.timeout && now() >= exchange.arrived + *progress.timeout)
    return {Status::DeadlineExceeded,
            fmt::format("the timeout of {} microseconds has expired", progress.timeout->count())};
  // The client knows the model by its name, and has no business with its path.
  const std::string path = source_.file.string() + ": ";
  return std::string_view(refusal.what()).starts_with(path)
             ? RequestError(refusal.status(), refusal.what() + path.size())
             : refusal;
}

void ServedModel::conclude(Exchange& exchange, const Progress& progress, const std::exception_ptr& failure) {
  using namespace std::chrono;
  const std::optional<RequestError> refusal =
      failure ? std::optional(refusal_for(exchange, progress, failure)) : std::nullopt;
  const Status status = refusal ? refusal->status() : Status::Ok;
  const TimePoint ended = now();
  const nanoseconds taken = ended - exchange.arrived;
  {
    const std::lock_guard lock(mutex_);
    ++statistics_.outcomes[outcome_of(status)];
    statistics_.last_inference = duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
    (refusal ? statistics_.fail : statistics_.success).add(taken);
    if (!refusal) {
      statistics_.rows += progress.rows;
      statistics_.decode.add(progress.queued - progress.decoding);
      statistics_.queue.add(progress.started - progress.queued);
      statistics_.compute.add(progress.ended - progress.started);
      statistics_.encode.add(ended - progress.ended);
    }
  }
  if (log_requests_ || status == Status::Internal) {
    log(status == Status::Internal ? Level::Error : Level::Info, "inference",
        {{"model", name_},
         {"version", version_},
         {"id", std::string_view(progress.id).substr(0, 256)},
         {"outcome", kOutcomes[outcome_of(status)]},
         {"microseconds", duration_cast<microseconds>(taken).count()},
         {"message", refusal ? refusal->what() : ""}});
  }
  exchange.finish(refusal ? &*refusal : nullptr);
}

Statistics ServedModel::statistics() const {
  const std::lock_guard lock(mutex_);
  return statistics_;
}

std::optional<BatchingDiagnostics> ServedModel::batching() const {
  return batching_ ? std::optional(batching_->diagnostics()) : std::nullopt;
}

int64_t ServedModel::queued() const {
  int64_t count = pool_.diagnostics().queued + (text_ ? text_->queued() : 0);
  for (const InstanceBatcher& queue : batchers_) count += queue.batcher.queued();
  return count;
}

}  // namespace whimbrel::server
