#include "whimbrel/instance_pool.h"

#include <algorithm>
#include <deque>

#include "serving/pool_policy.h"
#include "serving/request_queue.h"
#include "serving/threads.h"

namespace whimbrel::detail {
namespace {

struct Instance : InstanceDiagnostics {
  Payload object;
  // While it drains: whether it is to be removed, and not rebuilt.
  bool will_be_removed = false;
};

struct PoolTicket final : Ticket {
  // While it runs.
  Instance* instance = nullptr;
  std::stop_source stop;
  bool retried = false;
};

PoolTicket& request_of(const TicketPtr& ticket) { return static_cast<PoolTicket&>(*ticket); }

// The pool whose callback this thread is in. Closing that pool from there cannot wait for it.
thread_local const void* serving = nullptr;

struct Serving {
  explicit Serving(const void* pool) : outer(std::exchange(serving, pool)) {}
  ~Serving() { serving = outer; }
  const void* outer;
};

}  // namespace

class Pool::State final : public RequestQueue {
 public:
  State(Factory factory, Executor executor, const PoolOptions& options)
      : RequestQueue("the pool", options.queue_capacity, options.clock),
        factory_(std::move(factory)),
        executor_(std::move(executor)),
        options_(resolve(options)),
        instances_(options_.instances) {
    if (!factory_ || !executor_) fail(ErrorCode::InvalidArgument, "the pool needs a factory and an executor");
    for (int i = 0; i < options_.instances; ++i) {
      Instance& instance = instances_[i];
      instance.index = i;
      instance.threads = options_.threads_per_instance;
      instance.max_requests = options_.concurrency_per_instance;
      instance.object = factory_({i, 0, instance.threads}, closing_.get_token());
      instance.health = Health::Healthy;
    }
  }

  void open() {
    size_t supervised = 0;
    try {
      const Guard guard(*this);
      for (Instance& instance : instances_) {
        start_thread([this, &instance] { supervise(instance); });
        ++supervised;
      }
    } catch (const Error&) {
      {
        const Guard guard(*this);
        for (size_t i = supervised; i < instances_.size(); ++i) instances_[i].health = Health::Disposed;
      }
      close();
      throw;
    }
  }

  // Without `done`, it executes the request itself.
  Outcome enter(Payload request, const RequestOptions& options, WhenFull when_full, Completion done) {
    const bool blocks = !done;
    const auto ticket = std::make_shared<PoolTicket>();
    ticket->payload = std::move(request);
    ticket->done = std::move(done);
    watch(ticket, options);
    Guard guard(*this);
    admit(guard, ticket, options, when_full);
    if (!blocks) return {};
    for (;;) {
      await(guard, ticket, Ticket::Stage::Running, options);
      if (ticket->stage == Ticket::Stage::Finished) return std::move(ticket->outcome);
      execute(guard, ticket);
    }
  }

  PoolDiagnostics diagnostics() const {
    const Guard guard(*this);
    PoolDiagnostics result{
        .queued = std::ssize(queue()), .capacity = capacity(), .instances = {instances_.begin(), instances_.end()}};
    for (const Instance& instance : instances_) {
      result.active += instance.active_requests;
      result.healthy += instance.health == Health::Healthy ? 1 : 0;
    }
    return result;
  }

  void close() {
    if (is_forked()) return;
    Guard guard(*this);
    closed_ = true;
    shut(guard, ErrorCode::Closed, "is closed");
    guard.stops.push_back(closing_);
    for (Instance& instance : instances_) retire(instance, true);
    health_changed_.notify_all();
    work_.notify_all();
    std::vector<std::thread> threads = std::exchange(threads_, {});
    guard.unlocked([&] {
      for (std::thread& thread : threads) serving == this ? thread.detach() : thread.join();
    });
    if (serving != this) health_changed_.wait(guard.lock, [&] { return all_disposed(); });
  }

 private:
  bool all_disposed() const {
    return std::all_of(instances_.begin(), instances_.end(),
                       [](const Instance& one) { return one.health == Health::Disposed; });
  }

  void start_thread(const std::function<void()>& body) {
    threads_.reserve(threads_.size() + 1);
    threads_.push_back(start_thread_for("the pool", [this, body, alive = shared_from_this()] {
      const Serving inside(this);
      body();
    }));
  }

  // The healthy instance with the fewest requests. Ties go to each in turn.
  Instance* choose() {
    Instance* best = nullptr;
    for (size_t i = 0; i < instances_.size(); ++i) {
      Instance& instance = instances_[(next_ + i) % instances_.size()];
      if (instance.health != Health::Healthy || instance.active_requests == instance.max_requests) continue;
      if (best == nullptr || instance.active_requests < best->active_requests) best = &instance;
    }
    if (best != nullptr) next_ = best->index + 1;
    return best;
  }

  void on_queue_changed(Guard& guard) override {
    while (!queue().empty()) {
      Instance* instance = choose();
      if (instance == nullptr) return;
      const TicketPtr ticket = queue().front();
      start(ticket);
      ++instance->active_requests;
      request_of(ticket).instance = instance;
      ticket->done ? hand_to_worker(guard, ticket) : ticket->moved.notify_one();
    }
  }

  void on_cancelled_while_running(Guard& guard, const TicketPtr& ticket) override {
    guard.stops.push_back(request_of(ticket).stop);
  }

  // Each holds a slot, so there are never many more workers than slots. Where the system has no more threads, the
  // request waits for a worker that is busy, or fails if there is none.
  void hand_to_worker(Guard& guard, const TicketPtr& ticket) {
    granted_.push_back(ticket);
    if (granted_.size() <= idle_workers_) return work_.notify_one();
    try {
      start_thread([this] { work(); });
      ++idle_workers_;
    } catch (const Error&) {
      if (threads_.size() > instances_.size()) return;
      granted_.pop_back();
      --request_of(ticket).instance->active_requests;
      finish(guard, ticket, {nullptr, std::current_exception()});
    }
  }

  void work() {
    for (Guard guard(*this);;) {
      work_.wait(guard.lock, [&] { return closed_ || !granted_.empty(); });
      if (granted_.empty()) return;
      const TicketPtr ticket = std::move(granted_.front());
      granted_.pop_front();
      --idle_workers_;
      execute(guard, ticket, [&] { ++idle_workers_; });
    }
  }

  FailureKind classify(const std::exception_ptr& error) const noexcept {
    try {
      return options_.classifier(error);
    } catch (...) {
      return FailureKind::Application;
    }
  }

  // `on_free` is called under the lock, before the slot goes to the next request.
  void execute(Guard& guard, const TicketPtr& ticket, const std::function<void()>& on_free = nullptr) {
    PoolTicket& request = request_of(ticket);
    Instance& instance = *request.instance;
    Outcome outcome;
    FailureKind kind = FailureKind::Application;
    std::string message;
    guard.unlocked([&, object = instance.object.get()] {
      const Serving inside(this);
      try {
        outcome.value = executor_(object, request.payload, request.stop.get_token());
      } catch (...) {
        outcome.error = std::current_exception();
        kind = classify(outcome.error);
        if (kind != FailureKind::Application) message = describe(outcome.error);
      }
    });

    --instance.active_requests;
    if (kind != FailureKind::Application) {
      instance.last_failure = std::move(message);
      retire(instance, kind == FailureKind::Fatal);
    }
    if (instance.health == Health::Draining) health_changed_.notify_all();
    if (kind == FailureKind::Recoverable && !request.retried && request.cancelled == nullptr && !is_shut()) {
      request.retried = true;
      requeue(ticket);
    } else {
      finish(guard, ticket,
             request.cancelled != nullptr && !outcome.error ? cancellation(request) : std::exchange(outcome, {}));
    }
    const auto is_lost = [](const Instance& one) { return one.will_be_removed; };
    if (kind == FailureKind::Fatal && !closed_ && std::all_of(instances_.begin(), instances_.end(), is_lost))
      give_up(guard, instance);
    if (on_free) on_free();
    on_queue_changed(guard);
    if (outcome.value || outcome.error || on_free) guard.unlocked([&] { outcome = {}; });
  }

  void give_up(Guard& guard, const Instance& last) {
    shut(guard, ErrorCode::ProviderUnavailable, "has no instance left; the last failure was: " + last.last_failure);
  }

  // Takes an instance out of scheduling. Further failures of that generation change nothing, unless one is fatal.
  static void retire(Instance& instance, bool for_good) {
    instance.will_be_removed = instance.will_be_removed || for_good;
    if (instance.health == Health::Healthy) instance.health = Health::Draining;
  }

  // An instance's life: Healthy -> Draining -> Recovering <-> Faulted, and from there to Healthy or Disposed.
  void supervise(Instance& instance) {
    Guard guard(*this);
    do {
      health_changed_.wait(guard.lock,
                           [&] { return instance.health == Health::Draining && instance.active_requests == 0; });
      Payload old = std::move(instance.object);
      guard.unlocked([&] { old.reset(); });
    } while (rebuild(guard, instance));
    instance.attempt = 0;
    const auto others_gone = [&](const Instance& one) { return &one == &instance || one.health == Health::Disposed; };
    if (std::all_of(instances_.begin(), instances_.end(), others_gone)) {
      if (!closed_) give_up(guard, instance);
      // The factory may hold the weights.
      guard.unlocked([&] { factory_ = nullptr; });
    }
    instance.health = Health::Disposed;
    health_changed_.notify_all();
  }

  bool rebuild(Guard& guard, Instance& instance) {
    for (std::chrono::nanoseconds delay = options_.first_backoff; !instance.will_be_removed;) {
      instance.health = Health::Recovering;
      ++instance.attempt;
      if (try_to_build(guard, instance)) return true;
      instance.health = Health::Faulted;
      const Clock::TimePoint retry = later(clock().now(), delay);
      const uint64_t alarm = wake_at(retry, health_changed_);
      health_changed_.wait(guard.lock, [&] { return instance.will_be_removed || clock().now() >= retry; });
      clock().cancel(alarm);
      delay = delay > options_.max_backoff / 2 ? options_.max_backoff : 2 * delay;
    }
    return false;
  }

  bool try_to_build(Guard& guard, Instance& instance) {
    const InstanceContext context{instance.index, instance.generation + 1, instance.threads};
    Payload object;
    std::optional<FailureKind> kind;
    std::string message;
    guard.unlocked([&] {
      try {
        object = factory_(context, closing_.get_token());
      } catch (...) {
        kind = classify(std::current_exception());
        message = describe(std::current_exception());
      }
    });
    if (kind) {
      instance.last_failure = std::move(message);
      instance.will_be_removed = instance.will_be_removed || kind == FailureKind::Fatal;
      return false;
    }
    instance.object = std::move(object);
    instance.generation = context.generation;
    instance.attempt = 0;
    ++instance.recoveries;
    instance.health = instance.will_be_removed ? Health::Draining : Health::Healthy;
    on_queue_changed(guard);
    return true;
  }

  Factory factory_;
  const Executor executor_;
  const PoolOptions options_;
  std::stop_source closing_;
  std::vector<Instance> instances_;
  size_t next_ = 0;
  bool closed_ = false;
  std::condition_variable health_changed_;
  // Requests that have a slot, and wait for a worker.
  std::deque<TicketPtr> granted_;
  std::condition_variable work_;
  size_t idle_workers_ = 0;
  std::vector<std::thread> threads_;
};

Pool::Pool(Factory factory, Executor executor, const PoolOptions& options)
    : state_(std::make_shared<State>(std::move(factory), std::move(executor), options)) {
  state_->open();
}

Pool::~Pool() { close(); }

Outcome Pool::run(Payload request, const RequestOptions& options, WhenFull when_full) {
  return state_->enter(std::move(request), options, when_full, nullptr);
}

void Pool::submit(Payload request, const RequestOptions& options, WhenFull when_full, Completion done) {
  state_->enter(std::move(request), options, when_full, std::move(done));
}

PoolDiagnostics Pool::diagnostics() const { return state_->diagnostics(); }
void Pool::close() { state_->close(); }

}  // namespace whimbrel::detail
