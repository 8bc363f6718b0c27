#include "whimbrel/micro_batcher.h"

#include <algorithm>
#include <unordered_map>

#include "serving/request_queue.h"
#include "serving/threads.h"

namespace whimbrel::detail {
namespace {

struct BatchTicket final : Ticket {
  int64_t length = 1;
  int64_t rows = 1;
  std::string group;
};

const BatchTicket& item_of(const TicketPtr& ticket) { return static_cast<const BatchTicket&>(*ticket); }

// The size of a batch that is being put together. Its first item always fits.
struct Extent {
  int64_t rows = 0;
  int64_t longest = 0;
  double tokens = 0;

  Extent with(const BatchTicket& item) const {
    return {rows + item.rows, std::max(longest, item.length),
            tokens + static_cast<double>(item.rows) * static_cast<double>(item.length)};
  }
  bool fits(const BatcherOptions& options) const {
    return rows <= options.max_rows && longest <= options.max_tokens / rows;
  }
  bool has_room(const BatcherOptions& options) const { return Extent{rows + 1, longest}.fits(options); }
  double padding() const {
    return tokens == 0 ? 0 : static_cast<double>(rows) * static_cast<double>(longest) / tokens - 1;
  }
};

}  // namespace

class Batcher::State final : public RequestQueue {
 public:
  State(Function function, const BatcherOptions& options)
      : RequestQueue("the batcher", options.queue_capacity, options.clock),
        function_(std::move(function)),
        options_(options) {
    if (!function_) fail(ErrorCode::InvalidArgument, "the batcher has no function");
    expect_at_least(options.max_rows, 1, "max_rows");
    expect_at_least(options.max_tokens, 1, "max_tokens");
    expect_at_least(options.max_wait.count(), 0, "max_wait, in nanoseconds,");
    if (!(options.max_padding.value_or(0) >= 0))
      fail(ErrorCode::InvalidArgument, "max_padding is {}, but must be at least 0", *options.max_padding);
  }

  void open() {
    dispatcher_ = start_thread_for("the batcher", [this, alive = shared_from_this()] { dispatch(); });
    dispatcher_id_ = dispatcher_.get_id();
  }

  // Without `done`, it waits for the outcome.
  Outcome enter(BatchItem item, const RequestOptions& options, WhenFull when_full, Completion done) {
    expect_at_least(item.length, 0, "an item's length");
    const bool blocks = !done;
    if (blocks && std::this_thread::get_id() == dispatcher_id_)
      fail(ErrorCode::InvalidArgument, "a batch function cannot wait for its own batcher");
    const auto ticket = std::make_shared<BatchTicket>();
    ticket->payload = std::move(item.payload);
    ticket->done = std::move(done);
    ticket->length = item.length;
    ticket->rows = item.rows;
    ticket->group = std::move(item.group);
    watch(ticket, options);
    Guard guard(*this);
    admit(guard, ticket, options, when_full);
    if (!blocks) return {};
    await(guard, ticket, Ticket::Stage::Finished, options);
    return std::move(ticket->outcome);
  }

  int64_t queued() const {
    const Guard guard(*this);
    return std::ssize(queue());
  }

  void close() {
    if (is_forked()) return;
    Guard guard(*this);
    shut(guard, ErrorCode::Closed, "is closed");
    changed_.notify_all();
    std::thread dispatcher = std::move(dispatcher_);
    // Of several that close at once, one joins the dispatcher and the others wait for its end.
    guard.unlocked([&] { join_unless_self(dispatcher); });
    changed_.wait(guard.lock, [&] { return ended_ || std::this_thread::get_id() == dispatcher_id_; });
  }

 private:
  void on_queue_changed(Guard& /*guard*/) override { changed_.notify_all(); }

  void on_cancelled_while_running(Guard& guard, const TicketPtr& ticket) override {
    finish(guard, ticket, cancellation(*ticket));
    if (--callers_left_ == 0) guard.stops.push_back(batch_stop_);
  }

  void dispatch() {
    Guard guard(*this);
    while (!is_shut()) {
      if (const std::vector<TicketPtr> batch = next_batch(); !batch.empty()) {
        run_batch(guard, batch);
      } else if (queue().empty()) {
        changed_.wait(guard.lock);
      } else {
        const uint64_t alarm = wake_at(due(), changed_);
        if (clock().now() < due()) changed_.wait(guard.lock);
        clock().cancel(alarm);
      }
    }
    guard.unlocked([&] { function_ = nullptr; });
    ended_ = true;
    changed_.notify_all();
  }

  Clock::TimePoint due() const { return later(queue().front()->arrived, options_.max_wait); }

  // An overdue item goes before a full batch, so a busy group cannot starve a quiet one.
  std::vector<TicketPtr> next_batch() const {
    if (queue().empty()) return {};
    if (clock().now() >= due()) return gather(item_of(queue().front()).group);
    std::unordered_map<std::string_view, Extent> extents;
    for (const TicketPtr& ticket : queue()) {
      Extent& extent = extents[item_of(ticket).group];
      extent = extent.with(item_of(ticket));
      if (!extent.has_room(options_)) return gather(item_of(ticket).group);
    }
    return {};
  }

  std::vector<TicketPtr> gather(const std::string& group) const {
    std::vector<TicketPtr> candidates;
    std::copy_if(queue().begin(), queue().end(), std::back_inserter(candidates),
                 [&](const TicketPtr& ticket) { return item_of(ticket).group == group; });
    if (options_.max_padding) {
      const auto distance = [oldest = item_of(candidates[0]).length](const TicketPtr& ticket) {
        return std::pair(ticket->priority, std::abs(item_of(ticket).length - oldest));
      };
      std::stable_sort(candidates.begin(), candidates.end(),
                       [&](const auto& a, const auto& b) { return distance(a) < distance(b); });
    }
    std::vector<TicketPtr> batch;
    Extent extent;
    for (const TicketPtr& ticket : candidates) {
      const Extent larger = extent.with(item_of(ticket));
      if (!batch.empty() && !larger.fits(options_)) break;
      if (options_.max_padding && larger.padding() > *options_.max_padding) continue;
      extent = larger;
      batch.push_back(ticket);
    }
    return batch;
  }

  void run_batch(Guard& guard, const std::vector<TicketPtr>& batch) {
    std::vector<Payload> items;
    for (const TicketPtr& ticket : batch) {
      start(ticket);
      items.push_back(std::move(ticket->payload));
    }
    callers_left_ = batch.size();
    batch_stop_ = {};
    std::vector<Outcome> outcomes;
    guard.unlocked([&, stop = batch_stop_.get_token()] {
      try {
        outcomes = function_(std::move(items), stop);
        if (outcomes.size() == batch.size()) return;
        fail(ErrorCode::InvalidArgument, "the batch function returned {} results for {} items", outcomes.size(),
             batch.size());
      } catch (...) {
        outcomes.assign(batch.size(), {nullptr, std::current_exception()});
      }
    });
    for (size_t i = 0; i < batch.size(); ++i) {
      if (batch[i]->stage == Ticket::Stage::Running) finish(guard, batch[i], std::move(outcomes[i]));
    }
    guard.unlocked([&] { outcomes.clear(); });
  }

  Function function_;
  const BatcherOptions options_;
  std::condition_variable changed_;
  std::thread dispatcher_;
  std::thread::id dispatcher_id_;
  bool ended_ = false;
  // Of the running batch.
  size_t callers_left_ = 0;
  std::stop_source batch_stop_;
};

Batcher::Batcher(Function function, const BatcherOptions& options)
    : state_(std::make_shared<State>(std::move(function), options)) {
  state_->open();
}

Batcher::~Batcher() { close(); }

Outcome Batcher::run(BatchItem item, const RequestOptions& options, WhenFull when_full) {
  return state_->enter(std::move(item), options, when_full, nullptr);
}

void Batcher::submit(BatchItem item, const RequestOptions& options, WhenFull when_full, Completion done) {
  state_->enter(std::move(item), options, when_full, std::move(done));
}

int64_t Batcher::queued() const { return state_->queued(); }
void Batcher::close() { state_->close(); }

}  // namespace whimbrel::detail
