#pragma once

#include <optional>
#include <string>
#include <vector>

#include "whimbrel/request.h"

namespace whimbrel {

struct BatcherOptions {
  std::int64_t max_rows = 32;
  /// Rows times the longest row. A longer item runs alone.
  std::int64_t max_tokens = INT64_MAX;
  /// How long a batch that is not full waits, from when its oldest item came.
  std::chrono::nanoseconds max_wait = std::chrono::milliseconds(2);
  std::int64_t queue_capacity = 256;
  /// If set, the oldest item leaves with those nearest to its length, and padding adds at most this share to a batch.
  /// Otherwise items leave in the order in which they came.
  std::optional<double> max_padding = std::nullopt;
  /// Null for the system's.
  std::shared_ptr<Clock> clock = nullptr;
};

namespace detail {

struct BatchItem {
  Payload payload;
  std::int64_t length = 1;
  std::string group = {};
  std::int64_t rows = 1;
};

class WHIMBREL_API Batcher {
 public:
  using Function = std::function<std::vector<Outcome>(std::vector<Payload>, std::stop_token)>;

  Batcher(Function function, const BatcherOptions& options);
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;
  ~Batcher();

  Outcome run(BatchItem item, const RequestOptions& options, WhenFull when_full);
  void submit(BatchItem item, const RequestOptions& options, WhenFull when_full, Completion done);
  std::int64_t queued() const;
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace detail

/// Joins items from concurrent callers into batches for one function. Any threads may call it at once.
template <class Item, class Result>
class MicroBatcher {
 public:
  /// Returns a result for each item, in order. It runs one batch at a time, on the batcher's own thread. Its token
  /// stops once all of the batch's callers have cancelled. What it throws reaches each of them.
  using Function = std::function<std::vector<Result>(std::vector<Item>, std::stop_token)>;
  using Length = std::function<std::int64_t(const Item&)>;
  /// Only items of one group share a batch.
  using Group = std::function<std::string(const Item&)>;

  explicit MicroBatcher(Function function, const BatcherOptions& options = {}, Length length = nullptr,
                        Group group = nullptr)
      : length_(std::move(length)), group_(std::move(group)), core_(erase_types(std::move(function)), options) {}

  Result run(Item item, const RequestOptions& options = {}) {
    return core_.run(wrap(std::move(item)), options, WhenFull::Block).template take<Result>();
  }
  /// Throws QueueFull instead of waiting for room.
  Result try_run(Item item, const RequestOptions& options = {}) {
    return core_.run(wrap(std::move(item)), options, WhenFull::Refuse).template take<Result>();
  }

  std::future<Result> submit(Item item, const RequestOptions& options = {}, WhenFull when_full = WhenFull::Block) {
    auto [future, done] = detail::make_future<Result>();
    core_.submit(wrap(std::move(item)), options, when_full, std::move(done));
    return std::move(future);
  }

  std::int64_t queued() const { return core_.queued(); }

  /// Fails the queued items with Closed, and waits for the running batch. The destructor does it too.
  void close() { core_.close(); }

 private:
  static detail::Batcher::Function erase_types(Function function) {
    if (!function) return nullptr;
    return [function = std::move(function)](const std::vector<detail::Payload>& payloads, std::stop_token stop) {
      std::vector<Item> items;
      for (const detail::Payload& payload : payloads) items.push_back(std::move(*static_cast<Item*>(payload.get())));
      std::vector<detail::Outcome> outcomes;
      for (auto&& result : function(std::move(items), std::move(stop)))
        outcomes.push_back({std::make_shared<Result>(std::move(result))});
      return outcomes;
    };
  }

  detail::BatchItem wrap(Item item) const {
    detail::BatchItem wrapped{nullptr, length_ ? length_(item) : 1, group_ ? group_(item) : std::string()};
    wrapped.payload = std::make_shared<Item>(std::move(item));
    return wrapped;
  }

  Length length_;
  Group group_;
  detail::Batcher core_;
};

}  // namespace whimbrel
