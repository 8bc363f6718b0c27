#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/request.h"
#include "whimbrel/session.h"

namespace whimbrel {

enum class FailureKind {
  Application,     ///< The caller's problem. The instance stays.
  Recoverable,     ///< The instance is rebuilt, and the request is tried once more.
  MemoryPressure,  ///< The instance is rebuilt, and the request fails.
  Fatal,           ///< The instance is removed for good.
};

/// DeviceError and Internal are recoverable, OutOfMemory and std::bad_alloc are memory pressure, and all else is the
/// application's.
WHIMBREL_API FailureKind classify_failure(const std::exception_ptr& failure);

struct PoolOptions {
  int instances = 1;
  /// 0: the usable cores divided among the instances, but at most max_auto_threads.
  int threads_per_instance = 0;
  int max_auto_threads = 16;
  /// The requests that one instance serves at once. 0: max(1, min(threads / 2, 8)).
  int concurrency_per_instance = 0;
  std::int64_t queue_capacity = 256;
  /// A failed rebuild is tried again after this long, then twice as long, up to max_backoff.
  std::chrono::nanoseconds first_backoff = std::chrono::milliseconds(100);
  std::chrono::nanoseconds max_backoff = std::chrono::seconds(10);
  /// It also sorts the failures of rebuilds, of which only a Fatal one ends the trying.
  std::function<FailureKind(const std::exception_ptr&)> classifier = classify_failure;
  /// Null for the system's.
  std::shared_ptr<Clock> clock = nullptr;
};

/// The instance that is being built. Its generation starts at 0.
struct InstanceContext {
  int index = 0;
  std::int64_t generation = 0;
  int threads = 0;
};

enum class Health { Starting, Healthy, Draining, Recovering, Faulted, Disposed };

/// The enumerator's name.
WHIMBREL_API std::string_view to_string(Health health);

struct InstanceDiagnostics {
  int index = 0;
  Health health = Health::Starting;
  int threads = 0;
  int active_requests = 0;
  int max_requests = 0;
  std::int64_t generation = 0;
  std::int64_t recoveries = 0;
  /// Of the rebuild under way; 0 if there is none.
  std::int64_t attempt = 0;
  std::string last_failure = {};
};

struct PoolDiagnostics {
  std::int64_t active = 0;
  std::int64_t queued = 0;
  /// Of the queue.
  std::int64_t capacity = 0;
  int healthy = 0;
  std::vector<InstanceDiagnostics> instances = {};
};

WHIMBREL_API std::string to_json(const PoolDiagnostics& diagnostics);

/// Adjusts an instance's options, which come sequential, fully optimised and with its threads set.
using ConfigureSession = std::function<void(SessionOptions&, const InstanceContext&)>;

namespace detail {

class WHIMBREL_API Pool {
 public:
  using Factory = std::function<Payload(const InstanceContext&, std::stop_token)>;
  using Executor = std::function<Payload(void* instance, const Payload& request, std::stop_token)>;

  Pool(Factory factory, Executor executor, const PoolOptions& options);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  Outcome run(Payload request, const RequestOptions& options, WhenFull when_full);
  void submit(Payload request, const RequestOptions& options, WhenFull when_full, Completion done);
  PoolDiagnostics diagnostics() const;
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

/// Makes Sessions that share one load of the model.
WHIMBREL_API Pool::Factory session_factory(const std::filesystem::path& model, ConfigureSession configure);

}  // namespace detail

/// Spreads requests over instances of a model, and rebuilds those that fail. Any threads may call it at once.
/// The constructor builds every instance, and passes on the first failure.
template <class Request, class Response, class Instance = Session>
class InstancePool {
 public:
  /// It may be called twice with one request, and at once for as many requests as an instance's concurrency.
  using Executor = std::function<Response(Instance&, const Request&, std::stop_token)>;
  /// Its token stops when the pool closes.
  using Factory = std::function<Instance(const InstanceContext&, std::stop_token)>;

  /// The instances share their packed weights, and a rebuild never picks up a changed file.
  InstancePool(const std::filesystem::path& model, Executor executor, const PoolOptions& options = {},
               ConfigureSession configure = nullptr)
      : core_(detail::session_factory(model, std::move(configure)), erase_types(std::move(executor)), options) {
    static_assert(std::is_same_v<Instance, Session>, "other instances need a factory");
  }

  InstancePool(Factory factory, Executor executor, const PoolOptions& options = {})
      : core_(erase_types(std::move(factory)), erase_types(std::move(executor)), options) {}

  /// Executes on the caller's own thread.
  Response run(Request request, const RequestOptions& options = {}) {
    return core_.run(wrap(std::move(request)), options, WhenFull::Block).template take<Response>();
  }
  /// Throws QueueFull instead of waiting for room.
  Response try_run(Request request, const RequestOptions& options = {}) {
    return core_.run(wrap(std::move(request)), options, WhenFull::Refuse).template take<Response>();
  }

  /// Executes on one of the pool's threads.
  std::future<Response> submit(Request request, const RequestOptions& options = {},
                               WhenFull when_full = WhenFull::Block) {
    auto [future, done] = detail::make_future<Response>();
    core_.submit(wrap(std::move(request)), options, when_full, std::move(done));
    return std::move(future);
  }

  PoolDiagnostics diagnostics() const { return core_.diagnostics(); }

  /// Fails the queued requests with Closed, waits for those under way, and destroys every instance. The destructor
  /// does it too.
  void close() { core_.close(); }

 private:
  static detail::Payload wrap(Request request) { return std::make_shared<Request>(std::move(request)); }

  static detail::Pool::Factory erase_types(Factory factory) {
    if (!factory) return nullptr;
    return [factory = std::move(factory)](const InstanceContext& context, std::stop_token stop) {
      return std::shared_ptr<Instance>(new Instance(factory(context, std::move(stop))));
    };
  }

  static detail::Pool::Executor erase_types(Executor executor) {
    if (!executor) return nullptr;
    return [executor = std::move(executor)](void* instance, const detail::Payload& request, std::stop_token stop) {
      return std::make_shared<Response>(
          executor(*static_cast<Instance*>(instance), *static_cast<const Request*>(request.get()), std::move(stop)));
    };
  }

  detail::Pool core_;
};

}  // namespace whimbrel
