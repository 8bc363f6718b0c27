#include "text/pipeline/scheduler.h"

#include <algorithm>
#include <numeric>

namespace whimbrel::text {
namespace {

// The most tokens of a call in each lane but the last: a query, a sentence, and a page or a short list to rank.
constexpr int64_t kLaneTokens[] = {32, 128, 1024};
static_assert(std::size(kLaneTokens) + 1 == detail::TextModel::kLanes);

struct Turn {
  FairShare& shares;
  size_t lane;
};
thread_local const Turn* current_turn = nullptr;

class TurnScope {
 public:
  explicit TurnScope(Turn turn) : turn_(turn) {
    turn_.shares.start(turn_.lane);
    current_turn = &turn_;
  }
  TurnScope(const TurnScope&) = delete;
  TurnScope& operator=(const TurnScope&) = delete;
  ~TurnScope() {
    current_turn = nullptr;
    turn_.shares.finish(turn_.lane);
  }

 private:
  const Turn turn_;
};

}  // namespace

// Some of a call's inputs, which fit one run.
struct Scheduler::Part {
  Call* call;
  std::vector<size_t> places = {};
  int64_t tokens = 0;
};

struct Scheduler::Call {
  detail::TextJob job;
  RequestOptions request;
  std::function<void(detail::TextResult)> done;
  Tensor rows;
  std::vector<Part> parts = {};
  size_t size_class = 0;

  std::mutex mutex = {};
  size_t submitted = 0;
  size_t finished = 0;
  std::exception_ptr error = nullptr;
  std::optional<Clock::TimePoint> started = std::nullopt;
};

Scheduler::Scheduler(const Encoder& encoder, Finish finish, const Options& options)
    : encoder_(encoder),
      finish_(std::move(finish)),
      options_(options),
      shares_(detail::TextModel::kLanes * options.parallel_batches, options.parallel_batches) {
  // A part counts a row for each token. Nothing waits for company: batches form while the one before them runs.
  const BatcherOptions batching{
      .max_rows = options.batch_tokens,
      .max_wait = {},
      .queue_capacity = (options.queue_capacity + options.parallel_batches - 1) / options.parallel_batches};
  while (lanes_.size() < detail::TextModel::kLanes * options.parallel_batches) {
    lanes_.emplace_back(
        [this, lane = lanes_.size()](const auto& parts, const auto& stop) { return run_batch(lane, parts, stop); },
        batching);
  }
}

// A part that finishes submits the next, so every lane is closed before any is destroyed.
Scheduler::~Scheduler() {
  for (Lane& lane : lanes_) lane.batcher.close();
}

void Scheduler::give_way() {
  if (current_turn != nullptr) current_turn->shares.give_way(current_turn->lane);
}

int64_t Scheduler::queued() const {
  int64_t count = 0;
  for (const Lane& lane : lanes_) count += lane.batcher.queued();
  return count;
}

void Scheduler::submit(detail::TextJob job, const RequestOptions& request, WhenFull when_full,
                       std::function<void(detail::TextResult)> done) {
  Tensor rows(ElementType::Float32, {std::ssize(job.inputs), job.dimensions});
  if (job.inputs.empty()) return done({std::move(rows), nullptr, std::chrono::steady_clock::now()});
  const std::shared_ptr<Call> call(new Call{std::move(job), request, std::move(done), std::move(rows)});
  call->request.interrupted = nullptr;

  const auto& inputs = call->job.inputs;
  std::vector<size_t> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return inputs[a].size() > inputs[b].size(); });
  int64_t tokens = 0;
  for (const size_t place : order) {
    const int64_t length = std::ssize(inputs[place]);
    if (call->parts.empty() || call->parts.back().tokens + length > options_.batch_tokens)
      call->parts.push_back({call.get()});
    call->parts.back().places.push_back(place);
    call->parts.back().tokens += length;
    tokens += length;
  }
  call->size_class = std::lower_bound(std::begin(kLaneTokens), std::end(kLaneTokens), tokens) - kLaneTokens;

  call->submitted = 1;
  submit_part(call, 0, when_full);
  submit_more(call);
}

void Scheduler::submit_part(const std::shared_ptr<Call>& call, size_t index, WhenFull when_full) {
  const auto first = lanes_.begin() + static_cast<ptrdiff_t>(call->size_class) * options_.parallel_batches;
  Lane& lane = *std::min_element(first, first + options_.parallel_batches, [](const Lane& a, const Lane& b) {
    return a.unfinished_tokens < b.unfinished_tokens;
  });
  Part& part = call->parts[index];
  lane.unfinished_tokens += part.tokens;
  try {
    lane.batcher.submit({.payload = {call, &part}, .rows = part.tokens}, call->request, when_full,
                        [this, call, &lane, &part](const detail::Outcome& outcome) {
                          lane.unfinished_tokens -= part.tokens;
                          on_part_done(call, outcome.error);
                        });
  } catch (...) {
    lane.unfinished_tokens -= part.tokens;
    throw;
  }
}

// A call that has been let in is not refused later.
void Scheduler::submit_more(const std::shared_ptr<Call>& call) {
  for (;;) {
    std::unique_lock lock(call->mutex);
    if (call->error || call->submitted == call->parts.size() ||
        call->submitted - call->finished >= options_.parallel_batches)
      return;
    const size_t part = call->submitted++;
    lock.unlock();
    try {
      submit_part(call, part, WhenFull::Defer);
    } catch (...) {
      return on_part_done(call, std::current_exception());
    }
  }
}

void Scheduler::on_part_done(const std::shared_ptr<Call>& call, const std::exception_ptr& error) {
  std::unique_lock lock(call->mutex);
  ++call->finished;
  if (!call->error) call->error = error;
  const bool is_over = call->finished == (call->error ? call->submitted : call->parts.size());
  const Clock::TimePoint started = call->started.value_or(Clock::TimePoint());
  lock.unlock();
  if (!is_over) return submit_more(call);
  // A run whose callers have cancelled may still be writing to the rows.
  std::exchange(call->done, nullptr)({call->error ? Tensor() : call->rows, call->error, started});
}

std::vector<detail::Outcome> Scheduler::run_batch(size_t lane, const std::vector<detail::Payload>& parts,
                                                  const std::stop_token& stop) {
  const TurnScope turn({shares_, lane});
  std::vector<const std::vector<Token>*> inputs;
  for (const detail::Payload& payload : parts) {
    const Part& part = *static_cast<const Part*>(payload.get());
    for (const size_t place : part.places) inputs.push_back(&part.call->job.inputs[place]);
    const std::lock_guard lock(part.call->mutex);
    if (!part.call->started) part.call->started = std::chrono::steady_clock::now();
  }
  const std::vector<detail::Outcome> outputs = encoder_.run(inputs, stop);

  std::vector<detail::Outcome> outcomes(parts.size());
  for (size_t i = 0, first = 0; i < parts.size(); ++i) {
    const Part& part = *static_cast<const Part*>(parts[i].get());
    Call& call = *part.call;
    try {
      for (size_t j = 0; j < part.places.size(); ++j) {
        finish_(outputs[first + j].take<std::vector<Value>>(), inputs[first + j]->size(), call.job,
                call.rows.values<float>().subspan(part.places[j] * call.job.dimensions, call.job.dimensions));
      }
    } catch (...) {
      outcomes[i].error = std::current_exception();
    }
    first += part.places.size();
  }
  return outcomes;
}

}  // namespace whimbrel::text
