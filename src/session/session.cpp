#include "whimbrel/session.h"

#include <atomic>

#include "base/memory/out_of_memory.h"
#include "base/platform/leaf_lock.h"
#include "base/platform/memory.h"
#include "exec/stop_request.h"
#include "session/diagnostics.h"
#include "session/loading/session_outline.h"
#include "session/options.h"
#include "session/running/runner.h"
#include "whimbrel/binding.h"

namespace whimbrel {
namespace {

std::atomic<bool> trimming_allowed{true};

void trim_heap_if(bool wanted) noexcept {
  if (wanted && trimming_allowed) platform::trim_heap();
}

struct LoadStop {
  explicit LoadStop(const SessionOptions& given)
      : options{.stop_token = given.stop_token, .interrupted = given.interrupted} {}

  RunOptions options;
  StopRequest request{options};
};

}  // namespace

class Session::State {
 public:
  State(std::shared_ptr<LoadedModel> model, SessionOptions options)
      : options_(std::move(options)),
        description_(model->description()),
        runner_(new Runner(std::move(model), options_),
                [trim = options_.trim_on_release](const Runner* runner) {
                  delete runner;
                  trim_heap_if(trim);
                }),
        wants_placement_(options_.capture_placement) {}

  static std::shared_ptr<State> load(Source source, const SessionOptions& given) {
    const SessionOptions options = resolve(given);
    const LoadStop stop(given);
    const std::shared_ptr<DeviceSession> device =
        find_provider(options.provider).open_device(options);  // Before the load, which may be long.
    auto state = std::make_shared<State>(
        std::make_shared<LoadedModel>(std::move(source), options, stop.request.if_possible()), options);
    trim_heap_if(options.trim_after_load);
    return state;
  }

  const SessionOptions& options() const { return options_; }
  const ModelDescription& description() const { return *description_; }

  // A run holds it, so it outlasts close() until the last run has finished.
  std::shared_ptr<Runner> open_runner() const {
    const auto lock = platform::lock_leaf(this);
    if (!runner_)
      fail(ErrorCode::Closed, "{}the session is closed", description_->path ? *description_->path + ": " : "");
    return runner_;
  }

  std::vector<Value> run(const Inputs& inputs, const Strings& names, const RunOptions& options,
                         std::span<const Tensor> buffers) {
    const std::shared_ptr<Runner> runner = open_runner();
    std::vector<Value> results = wants_placement_ ? run_capturing(*runner, inputs, names, options, buffers)
                                                  : runner->run(inputs, names, options, buffers);
    trim_heap_if(options_.trim_after_run);
    return results;
  }

  void close() {
    std::shared_ptr<Runner> released;  // It goes after the lock, as a custom kernel's destructor may do anything.
    const auto lock = platform::lock_leaf(this);
    released.swap(runner_);
  }

  bool closed() const {
    const auto lock = platform::lock_leaf(this);
    return !runner_;
  }

  SessionStatus status() const {
    auto lock = platform::lock_leaf(this);
    SessionStatus status{.closed = !runner_, .trimming_allowed = trimming_allowed, .placement = placement_};
    const std::shared_ptr<Runner> runner = runner_;
    lock.unlock();
    if (!runner) return status;
    status.arena_bytes = runner->arena_bytes();
    status.device = runner->device_report();
    return status;
  }

 private:
  std::vector<Value> run_capturing(Runner& runner, const Inputs& inputs, const Strings& names, RunOptions options,
                                   std::span<const Tensor> buffers) {
    EventLog own_log;
    if (options.events == nullptr) options.events = &own_log;
    const auto earlier = static_cast<ptrdiff_t>(options.events->size());
    std::vector<Value> results = runner.run(inputs, names, options, buffers);
    const auto lock = platform::lock_leaf(this);
    if (wants_placement_.exchange(false)) placement_.emplace(options.events->begin() + earlier, options.events->end());
    return results;
  }

  const SessionOptions options_;
  const std::shared_ptr<const ModelDescription> description_;
  std::shared_ptr<Runner> runner_;
  std::atomic<bool> wants_placement_;
  std::optional<EventLog> placement_;
};

detail::SessionOutline::SessionOutline(const Session& session)
    : model_(*session.state_->description().outline), options_(session.state_->options()) {}

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : Session(translating_bad_alloc([&] { return State::load(Source(path), options); })) {}

Session Session::from_bytes(std::span<const std::byte> bytes, const SessionOptions& options,
                            std::shared_ptr<const void> owner) {
  return Session(translating_bad_alloc([&] { return State::load(Source(bytes, std::move(owner)), options); }));
}

Session Session::share(const SessionOptions& options) const {
  return translating_bad_alloc([&] {
    const std::shared_ptr<LoadedModel> model = state_->open_runner()->model();
    SessionOptions settled = model->options_for_sharing(resolve(options));
    const LoadStop stop(options);
    auto shared =
        model->suits(settled) ? model : std::make_shared<LoadedModel>(*model, settled, stop.request.if_possible());
    return Session(std::make_shared<State>(std::move(shared), std::move(settled)));
  });
}

const std::vector<ValueInfo>& Session::inputs() const { return state_->description().signature.inputs(); }
const std::vector<ValueInfo>& Session::overridable_initializers() const {
  return state_->description().signature.overridable();
}
const std::vector<ValueInfo>& Session::outputs() const { return state_->description().signature.outputs(); }
const ModelMetadata& Session::metadata() const { return state_->description().metadata; }
bool Session::mixes_rows() const { return detail::SessionOutline(*this).shares_quantization_range(); }
std::string Session::describe_padding() const {
  return translating_bad_alloc([&] { return state_->open_runner()->describe_padding(); });
}
void Session::expect_supported() const {
  translating_bad_alloc([&] { state_->open_runner()->model()->expect_supported(); });
}
int Session::intra_op_threads() const { return state_->options().intra_op_threads; }

std::vector<Value> Session::run(const Inputs& inputs, const std::vector<std::string>& names,
                                const RunOptions& options) const {
  return translating_bad_alloc([&] { return state_->run(inputs, names, options, {}); });
}

void Session::run_into(const Inputs& inputs, const OutputBuffers& outputs, const RunOptions& options) const {
  translating_bad_alloc([&] {
    if (outputs.empty()) fail(ErrorCode::InvalidArgument, "run_into needs at least one output buffer");
    Strings names;
    std::vector<Tensor> buffers;
    for (const auto& [name, buffer] : outputs) {
      if (buffer.type() == ElementType::Undefined)
        fail(ErrorCode::InvalidArgument, "the buffer for '{}' is no tensor", name);
      names.push_back(name);
      buffers.push_back(buffer);
    }
    state_->run(inputs, names, options, buffers);
  });
}

void Session::run_bound(Binding& binding, const RunOptions& options) const {
  translating_bad_alloc([&] {
    if (binding.output_names_.empty()) fail(ErrorCode::InvalidArgument, "no output is bound");
    binding.outputs_ = state_->run(binding.inputs_, binding.output_names_, options, binding.buffers_);
  });
}

Tensor Session::to_device(const Tensor& host) const {
  return translating_bad_alloc([&] { return state_->open_runner()->to_device(host); });
}

std::map<std::string, Value> Session::run_keeping_all(const Inputs& inputs, const RunOptions& options) const {
  return translating_bad_alloc([&] {
    const Strings& names = state_->description().signature.inner_names();
    std::vector<Value> values = run(inputs, names, options);
    std::map<std::string, Value> results;
    for (size_t i = 0; i < names.size(); ++i) results.emplace(names[i], std::move(values[i]));
    return results;
  });
}

ModelDigests Session::digests() const {
  return translating_bad_alloc([&] {
    const std::shared_ptr<LoadedModel> model = state_->open_runner()->model();
    ModelDigests digests;
    model->source().with_path_in_errors(
        [&] { digests = model->source().digests(state_->options(), state_->description().sha256); });
    return digests;
  });
}

std::vector<std::filesystem::path> Session::files() const { return state_->open_runner()->model()->source().paths(); }

std::string Session::diagnostics() const {
  return describe_session(state_->description(), state_->options(), state_->status());
}

void Session::close() const { state_->close(); }
bool Session::closed() const { return state_->closed(); }

std::vector<Value> run_model(const std::filesystem::path& path, const Inputs& inputs, const SessionOptions& options) {
  return Session(path, options).run(inputs);
}

void set_heap_trimming(bool allowed) { trimming_allowed = allowed; }

}  // namespace whimbrel
