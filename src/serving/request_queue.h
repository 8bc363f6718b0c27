#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fail.h"
#include "base/function_ref.h"
#include "serving/clock.h"

namespace whimbrel {

// One request on its way through a batcher or a pool. Its host's lock guards it.
struct Ticket {
  enum class Stage { New, WaitingForRoom, Queued, Running, Finished };

  virtual ~Ticket() = default;

  detail::Payload payload;
  // Null for a caller that blocks, and takes `outcome` itself.
  detail::Completion done;
  detail::Outcome outcome;
  Stage stage = Stage::New;
  // Why it has been cancelled, or null.
  const char* cancelled = nullptr;
  Clock::TimePoint arrived;
  int64_t priority = 0;
  std::condition_variable moved;
  std::list<std::shared_ptr<Ticket>>::iterator place;

  std::optional<std::stop_callback<std::function<void()>>> on_stop;
  std::optional<uint64_t> alarm;
};

using TicketPtr = std::shared_ptr<Ticket>;

detail::Outcome failure(ErrorCode code, std::string_view message);
detail::Outcome cancellation(const Ticket& ticket);

// Throws InvalidArgument, naming the option.
void expect_at_least(int64_t value, int64_t least, std::string_view option);

// The part that the batcher and the pool share: a bounded queue with a waiting room before it, cancellation, deadlines,
// and completing each request exactly once. It is held by std::shared_ptr.
class RequestQueue : public std::enable_shared_from_this<RequestQueue> {
 public:
  virtual ~RequestQueue() = default;

 protected:
  // Holds the mutex of a batcher or pool. User callbacks are queued while it is held, and run after it is released.
  class Guard {
   public:
    explicit Guard(const RequestQueue& queue) : lock(queue.mutex_), clock_(*queue.clock_) {}
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { release(); }

    void release() noexcept;
    // Releases it for the length of `action`, which must not throw.
    void unlocked(FunctionRef<void()> action) {
      release();
      action();
      lock.lock();
    }

    std::unique_lock<std::mutex> lock;
    std::vector<TicketPtr> finished;
    std::vector<std::stop_source> stops;

   private:
    Clock& clock_;
  };

  // `name` is for messages, as in "the pool".
  RequestQueue(std::string_view name, int64_t capacity, std::shared_ptr<Clock> clock);

  // Queues a request. Unless this throws QueueFull, the request is guaranteed to get an outcome.
  void admit(Guard& guard, const TicketPtr& ticket, const RequestOptions& options, WhenFull when_full);
  // Waits on the caller's thread while the request is at a stage before `stage`.
  void await(Guard& guard, const TicketPtr& ticket, Ticket::Stage stage, const RequestOptions& options);
  // Hooks the request up to its token and deadline. Call it first, without the lock.
  void watch(const TicketPtr& ticket, const RequestOptions& options);

  // Takes it out of the queue.
  void start(const TicketPtr& ticket);
  // Puts a running request back, at the front.
  void requeue(const TicketPtr& ticket);
  void finish(Guard& guard, const TicketPtr& ticket, detail::Outcome outcome);
  // Fails all that are not running, and all that come later.
  void shut(Guard& guard, ErrorCode code, std::string_view reason);
  bool is_shut() const { return refusal_.error != nullptr; }

  // In the child of a fork the host's threads are gone, and its lock may be held for ever.
  bool is_forked() const;

  // Has notify() called on `changed` at that time.
  uint64_t wake_at(Clock::TimePoint when, std::condition_variable& changed);

  virtual void on_queue_changed(Guard& guard) = 0;
  virtual void on_cancelled_while_running(Guard& guard, const TicketPtr& ticket) = 0;

  const std::list<TicketPtr>& queue() const { return queue_; }
  int64_t capacity() const { return capacity_; }
  Clock& clock() const { return *clock_; }

 private:
  void cancel(Guard& guard, const TicketPtr& ticket, const char* why);
  void unlist(Ticket& ticket);

  const int64_t process_;
  const std::string_view name_;
  const int64_t capacity_;
  const std::shared_ptr<Clock> clock_;
  mutable std::mutex mutex_;
  std::list<TicketPtr> queue_;
  std::list<TicketPtr> waiting_room_;
  detail::Outcome refusal_;
};

// Waits for a thread to end. A thread that closes its own host from inside a callback cannot, so it is let go.
void join_unless_self(std::thread& thread);

}  // namespace whimbrel
