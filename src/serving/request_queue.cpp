#include "serving/request_queue.h"

#include <algorithm>

#include "base/platform/process.h"

namespace whimbrel {
namespace {

using Stage = Ticket::Stage;

constexpr std::chrono::milliseconds kPollInterval{50};
constexpr const char* kStopped = "it was asked to stop";
constexpr const char* kLate = "its deadline has passed";

// From the back, where it belongs unless priorities differ.
std::list<TicketPtr>::iterator place_in(std::list<TicketPtr>& list, const Ticket& ticket) {
  return std::find_if(list.rbegin(), list.rend(),
                      [&](const TicketPtr& other) { return other->priority <= ticket.priority; })
      .base();
}

}  // namespace

detail::Outcome failure(ErrorCode code, std::string_view message) {
  return {nullptr, std::make_exception_ptr(Error(code, std::string(message)))};
}

detail::Outcome cancellation(const Ticket& ticket) {
  return failure(ErrorCode::Cancelled, fmt::format("the request was cancelled: {}", ticket.cancelled));
}

void expect_at_least(int64_t value, int64_t least, std::string_view option) {
  if (value < least) fail(ErrorCode::InvalidArgument, "{} is {}, but must be at least {}", option, value, least);
}

void join_unless_self(std::thread& thread) {
  if (thread.joinable()) thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

void RequestQueue::Guard::release() noexcept {
  if (lock.owns_lock()) lock.unlock();
  for (std::stop_source& stop : std::exchange(stops, {})) stop.request_stop();
  for (const TicketPtr& ticket : std::exchange(finished, {})) {
    // This waits for a stop callback that is under way, which needs the lock.
    ticket->on_stop.reset();
    if (ticket->alarm) clock_.cancel(*ticket->alarm);
    ticket->payload.reset();
    if (ticket->done) std::exchange(ticket->done, nullptr)(std::move(ticket->outcome));
  }
}

RequestQueue::RequestQueue(std::string_view name, int64_t capacity, std::shared_ptr<Clock> clock)
    : process_(platform::fork_count()), name_(name), capacity_(capacity), clock_(clock_or_system(std::move(clock))) {
  expect_at_least(capacity, 1, "queue_capacity");
}

bool RequestQueue::is_forked() const { return process_ != platform::fork_count(); }

void RequestQueue::watch(const TicketPtr& ticket, const RequestOptions& options) {
  if (is_forked()) fail(ErrorCode::Closed, "{} was made before this process was forked", name_);
  const auto canceller = [&](const char* why) {
    return [host = weak_from_this(), weak = std::weak_ptr(ticket), why] {
      const std::shared_ptr<RequestQueue> queue = host.lock();
      const TicketPtr live = weak.lock();
      if (!queue || !live) return;
      Guard guard(*queue);
      queue->cancel(guard, live, why);
    };
  };
  if (options.deadline && *options.deadline <= clock_->now()) {
    ticket->cancelled = kLate;
    return;
  }
  if (options.deadline) ticket->alarm = clock_->set_alarm(*options.deadline, canceller(kLate));
  if (options.stop_token.stop_possible()) ticket->on_stop.emplace(options.stop_token, canceller(kStopped));
}

void RequestQueue::admit(Guard& guard, const TicketPtr& ticket, const RequestOptions& options, WhenFull when_full) {
  if (is_shut()) return finish(guard, ticket, refusal_);
  if (ticket->cancelled != nullptr) return finish(guard, ticket, cancellation(*ticket));
  const bool is_full = std::ssize(queue_) >= capacity_;
  if (is_full && when_full == WhenFull::Refuse) {
    if (ticket->alarm) clock_->cancel(*ticket->alarm);
    fail(ErrorCode::QueueFull, "{} has {} requests waiting, which is its queue_capacity", name_, capacity_);
  }
  std::list<TicketPtr>& list = is_full ? waiting_room_ : queue_;
  ticket->priority = options.priority;
  ticket->place = list.insert(place_in(list, *ticket), ticket);
  ticket->stage = is_full ? Stage::WaitingForRoom : Stage::Queued;
  ticket->arrived = clock_->now();
  if (!is_full) on_queue_changed(guard);
  if (when_full == WhenFull::Block) await(guard, ticket, Stage::Queued, options);
}

void RequestQueue::await(Guard& guard, const TicketPtr& ticket, Stage stage, const RequestOptions& options) {
  const auto arrived = [&] { return ticket->stage >= stage; };
  if (!guard.finished.empty() && !arrived()) guard.unlocked([] {});
  while (options.interrupted && ticket->cancelled == nullptr &&
         !ticket->moved.wait_for(guard.lock, kPollInterval, arrived)) {
    bool interrupted = false;
    guard.unlocked([&] { interrupted = options.interrupted(); });
    if (interrupted) cancel(guard, ticket, "it was interrupted");
  }
  ticket->moved.wait(guard.lock, arrived);
}

void RequestQueue::cancel(Guard& guard, const TicketPtr& ticket, const char* why) {
  if (ticket->cancelled != nullptr || ticket->stage == Stage::Finished) return;
  ticket->cancelled = why;
  if (ticket->stage == Stage::New) return;
  if (ticket->stage == Stage::Running) return on_cancelled_while_running(guard, ticket);
  finish(guard, ticket, cancellation(*ticket));
  on_queue_changed(guard);
}

void RequestQueue::unlist(Ticket& ticket) {
  if (ticket.stage == Stage::WaitingForRoom) waiting_room_.erase(ticket.place);
  if (ticket.stage != Stage::Queued) return;
  queue_.erase(ticket.place);
  if (waiting_room_.empty()) return;
  Ticket& next = *waiting_room_.front();
  queue_.splice(place_in(queue_, next), waiting_room_, waiting_room_.begin());
  next.stage = Stage::Queued;
  next.moved.notify_one();
}

void RequestQueue::start(const TicketPtr& ticket) {
  unlist(*ticket);
  ticket->stage = Stage::Running;
}

void RequestQueue::requeue(const TicketPtr& ticket) {
  ticket->place = queue_.insert(queue_.begin(), ticket);
  ticket->stage = Stage::Queued;
  if (std::ssize(queue_) <= capacity_) return;
  waiting_room_.splice(waiting_room_.begin(), queue_, std::prev(queue_.end()));
  waiting_room_.front()->stage = Stage::WaitingForRoom;
}

void RequestQueue::finish(Guard& guard, const TicketPtr& ticket, detail::Outcome outcome) {
  guard.finished.push_back(ticket);
  unlist(*ticket);
  ticket->stage = Stage::Finished;
  ticket->outcome = std::move(outcome);
  ticket->moved.notify_one();
}

void RequestQueue::shut(Guard& guard, ErrorCode code, std::string_view reason) {
  refusal_ = failure(code, fmt::format("{} {}", name_, reason));
  while (!queue_.empty()) finish(guard, TicketPtr(queue_.front()), refusal_);
}

uint64_t RequestQueue::wake_at(Clock::TimePoint when, std::condition_variable& changed) {
  return clock_->set_alarm(when, [host = weak_from_this(), &changed] {
    if (const std::shared_ptr<RequestQueue> queue = host.lock()) {
      const Guard guard(*queue);
      changed.notify_all();
    }
  });
}

}  // namespace whimbrel
