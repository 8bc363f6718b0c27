#include "whimbrel/tensor_batcher.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <nlohmann/json.hpp>

#include "serving/batch_policy.h"
#include "serving/batch_tensors.h"

namespace whimbrel {
namespace {

using detail::Outcome;
using Requests = std::vector<const TensorRequest*>;
using Values = std::vector<Value>;

// When batching is forced without a proof, the first kFirstChecks batches, and a sample of later ones, are compared
// with running their requests alone.
constexpr int64_t kFirstChecks = 8;
constexpr int64_t kBatchesPerCheck = 64;
constexpr size_t kMostKnownShapes = 4096;

// The sizes of a batch.
struct BatchSize {
  int64_t rows = 0;
  int64_t shortest = INT64_MAX;
  int64_t longest = 0;

  explicit BatchSize(const Requests& requests) {
    for (const TensorRequest* request : requests) {
      rows += request->rows;
      shortest = std::min(shortest, request->length);
      longest = std::max(longest, request->length);
    }
  }
  bool is_padded() const { return shortest < longest; }
};

// The engine knows the padded sequence by its length alone, so no other may be as long.
std::vector<int64_t> row_lengths(const Requests& requests, int64_t longest) {
  const auto is_as_long = [&](const auto& input) {
    const Shape& shape = input.second.tensor().shape();
    return shape.size() > 1 && shape[1] == longest;
  };
  std::vector<int64_t> lengths;
  for (const TensorRequest* request : requests)
    lengths.insert(lengths.end(), request->rows,
                   std::ranges::any_of(request->inputs, is_as_long) ? longest : request->length);
  return lengths;
}

// Copies a view that has no owner: a caller that cancels returns before its batch ends, and may then free the memory.
Value owned(const Value& value) {
  if (value.kind() == ValueKind::Tensor) return value.tensor().owner() ? value : Value(value.tensor().clone());
  if (value.kind() == ValueKind::Map)
    return Value::map(owned(value.map_keys()).tensor(), owned(value.map_values()).tensor());
  if (value.kind() == ValueKind::None) return value;
  Values items;
  std::ranges::transform(value.items(), std::back_inserter(items), owned);
  return Value::sequence(std::move(items));
}

Outcome outcome_of(Values values) { return {std::make_shared<Values>(std::move(values))}; }

}  // namespace

class detail::TensorBatching::State {
 public:
  State(const Session& session, const TensorBatcherOptions& options)
      : session_(session), options_(options), policy_(session, options), diagnostics_(policy_.decision()) {}

  BatchItem item(Inputs inputs, const RequestOptions& options) const {
    if (options.stop_token.stop_possible() || options.deadline || options.interrupted) {
      for (auto& input : inputs) input.second = owned(input.second);
    }
    const auto request = std::make_shared<TensorRequest>(policy_.classify(std::move(inputs)));
    if (diagnostics().mode == BatchMode::Apart) request->mode = BatchMode::Apart;
    // One that runs alone is a full batch, and so waits for no other.
    if (request->mode == BatchMode::Apart) return {request, 1, {}, options_.batching.max_rows};
    return {request, request->length, request->family, request->rows};
  }

  std::vector<Outcome> run(const std::vector<Payload>& items, const std::stop_token& stop) {
    // By the length, with -1 for those that are padded to each other's.
    std::map<int64_t, std::vector<size_t>> runs;
    const auto request_at = [&](size_t place) { return static_cast<const TensorRequest*>(items[place].get()); };
    for (size_t place = 0; place < items.size(); ++place)
      runs[request_at(place)->mode == BatchMode::Pad ? -1 : request_at(place)->length].push_back(place);
    std::vector<Outcome> outcomes(items.size());
    for (const auto& [length, places] : runs) {
      Requests requests;
      std::ranges::transform(places, std::back_inserter(requests), request_at);
      std::vector<Outcome> own = run_together(requests, stop);
      for (size_t i = 0; i < places.size(); ++i) outcomes[places[i]] = std::move(own[i]);
    }
    return outcomes;
  }

  BatchingDiagnostics diagnostics() const {
    const std::lock_guard lock(mutex_);
    return diagnostics_;
  }

 private:
  Values execute(const Inputs& inputs, const RunOptions& options, int64_t BatchingDiagnostics::*count) {
    {
      const std::lock_guard lock(mutex_);
      ++(diagnostics_.*count);
    }
    return options_.execute ? options_.execute(inputs, options) : session_.run(inputs, {}, options);
  }

  Outcome run_alone(const TensorRequest& request, const std::stop_token& stop) {
    try {
      return outcome_of(execute(request.inputs, {.stop_token = stop}, &BatchingDiagnostics::single_runs));
    } catch (...) {
      return {nullptr, std::current_exception()};
    }
  }

  std::vector<Outcome> run_apart(const Requests& requests, const std::stop_token& stop) {
    std::vector<Outcome> outcomes;
    for (const TensorRequest* request : requests) outcomes.push_back(run_alone(*request, stop));
    return outcomes;
  }

  Values run_batch(const Requests& requests, const std::stop_token& stop) {
    const BatchSize extent(requests);
    Inputs inputs;
    for (const auto& [name, first] : requests[0]->inputs) {
      const RowQuestion::Input& padding = policy_.input(inputs.size());
      Shape shape = first.tensor().shape();
      shape[0] = extent.rows;
      for (const int axis : padding.length_axes) shape[axis] = extent.is_padded() ? extent.longest : shape[axis];
      std::vector<Tensor> parts;
      for (const TensorRequest* request : requests) parts.push_back(request->inputs[inputs.size()].second.tensor());
      inputs.emplace_back(name, stack_rows(parts, shape, padding.pad_value.value_or(0)));
    }
    if (!extent.is_padded()) return execute(inputs, {.stop_token = stop}, &BatchingDiagnostics::stacked_runs);
    return execute(inputs, {.row_lengths = row_lengths(requests, extent.longest), .stop_token = stop},
                   &BatchingDiagnostics::padded_runs);
  }

  std::vector<Outcome> run_together(const Requests& requests, const std::stop_token& stop) {
    if (requests.size() == 1 || diagnostics().mode == BatchMode::Apart) return run_apart(requests, stop);
    Values outputs;
    try {
      outputs = run_batch(requests, stop);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::InvalidArgument && error.code() != ErrorCode::LimitExceeded) throw;
      // One request may be at fault, and running them apart tells which.
      return run_apart(requests, stop);
    }
    const RowVerdict* proof = BatchSize(requests).is_padded() ? policy_.padding() : requests[0]->stacking;
    return proof != nullptr ? split_by_proof(*proof, requests, outputs, stop)
                            : split_and_check(requests, outputs, stop);
  }

  std::vector<Outcome> split_by_proof(const RowVerdict& proof, const Requests& requests, const Values& outputs,
                                      const std::stop_token& stop) {
    if (outputs.size() != proof.outputs.size())
      fail(ErrorCode::InvalidArgument, "execute gave {} outputs, but the model has {}", outputs.size(),
           proof.outputs.size());
    const BatchSize extent(requests);
    std::vector<Outcome> outcomes;
    int64_t row = 0;
    for (const TensorRequest* request : requests) {
      Values own;
      for (size_t i = 0; i < outputs.size(); ++i)
        own.push_back(share_of(outputs[i], proof.outputs[i], extent, row, *request));
      // The proof takes the padding to be finite. If it has overflowed, a mask has turned it into NaN.
      const auto is_corrupted = [](const Value& value) {
        return value.kind() == ValueKind::Tensor && holds_nan(value.tensor());
      };
      const bool is_in_doubt = request->length < extent.longest && std::ranges::any_of(own, is_corrupted);
      outcomes.push_back(is_in_doubt ? run_alone(*request, stop) : outcome_of(std::move(own)));
      row += request->rows;
    }
    return outcomes;
  }

  static Value share_of(const Value& output, const RowVerdict::Output& layout, const BatchSize& extent, int64_t row,
                        const TensorRequest& request) {
    if (output.kind() != ValueKind::Tensor) return output;
    Shape shape = output.tensor().shape();
    const auto expect = [&](int axis, bool fits) {
      if (!fits)
        fail(ErrorCode::InvalidArgument, "an output has shape {}, whose axis {} does not fit the batch", shape, axis);
    };
    for (const int axis : layout.length_axes) {
      expect(axis, axis < shape.size() && shape[axis] == extent.longest);
      shape[axis] = request.length;
    }
    if (!layout.row_axis) return cut_out(output.tensor(), 0, 0, shape);
    const int axis = *layout.row_axis;
    expect(axis, axis < shape.size() && shape[axis] % extent.rows == 0);
    const int64_t per_row = shape[axis] / extent.rows;
    shape[axis] = per_row * request.rows;
    return cut_out(output.tensor(), axis, per_row * row, shape);
  }

  // The caller has asked for what the graph does not prove. An output's shape is then known only from a request of the
  // same sizes that has run alone, so one of new sizes runs alone too.
  std::vector<Outcome> split_and_check(const Requests& requests, const Values& outputs, const std::stop_token& stop) {
    const int64_t rows = BatchSize(requests).rows;
    const bool is_due = count_unproven_batch();
    std::vector<Outcome> outcomes;
    int64_t row = 0;
    for (const TensorRequest* request : requests) {
      const std::string sizes = fmt::format("{} {} {}", request->family, request->rows, request->length);
      std::optional<std::vector<Shape>> shapes = is_due ? std::nullopt : known_shapes(sizes);
      const Outcome alone = shapes ? Outcome() : run_alone(*request, stop);
      const auto* expected = static_cast<const Values*>(alone.value.get());
      if (expected != nullptr) shapes = learn_shapes(sizes, *expected);

      Values own;
      for (size_t i = 0; shapes && i < std::min(shapes->size(), outputs.size()); ++i) {
        const Shape& shape = (*shapes)[i];
        if (fits(outputs[i], rows, shape, request->rows)) own.emplace_back(cut_out(outputs[i].tensor(), 0, row, shape));
        if (own.size() > i && (expected == nullptr || agree(own[i].tensor(), (*expected)[i].tensor()))) continue;
        give_up(i);
        return run_apart(requests, stop);
      }
      outcomes.push_back(alone.value || alone.error ? alone : outcome_of(std::move(own)));
      row += request->rows;
    }
    return outcomes;
  }

  static bool fits(const Value& output, int64_t all_rows, const Shape& shape, int64_t own_rows) {
    if (output.kind() != ValueKind::Tensor || shape.empty() || output.tensor().rank() != shape.size()) return false;
    const Shape& whole = output.tensor().shape();
    return whole[0] == all_rows && shape[0] == own_rows &&
           std::equal(shape.begin(), shape.end(), whole.begin(), std::less_equal());
  }

  // Whether this one is to be checked.
  bool count_unproven_batch() {
    const std::lock_guard lock(mutex_);
    const int64_t number = unproven_batches_++;
    const bool is_due = number < kFirstChecks || number % kBatchesPerCheck == 0;
    diagnostics_.checks += is_due ? 1 : 0;
    return is_due;
  }

  std::optional<std::vector<Shape>> known_shapes(const std::string& sizes) const {
    const std::lock_guard lock(mutex_);
    const auto entry = output_shapes_.find(sizes);
    return entry != output_shapes_.end() ? std::optional(entry->second) : std::nullopt;
  }

  std::vector<Shape> learn_shapes(const std::string& sizes, const Values& outputs) {
    std::vector<Shape> shapes;
    for (const Value& output : outputs)
      shapes.push_back(output.kind() == ValueKind::Tensor ? output.tensor().shape() : Shape());
    const std::lock_guard lock(mutex_);
    if (output_shapes_.size() >= kMostKnownShapes) output_shapes_.clear();
    return output_shapes_[sizes] = shapes;
  }

  void give_up(size_t output) {
    const std::string name = output < session_.outputs().size() ? session_.outputs()[output].name : "";
    const std::lock_guard lock(mutex_);
    if (std::exchange(diagnostics_.mode, BatchMode::Apart) == BatchMode::Apart) return;
    diagnostics_.reason =
        fmt::format("output '{}' differed between a batch and a request alone; {}", name, diagnostics_.reason);
  }

  const Session session_;
  const TensorBatcherOptions options_;
  const BatchPolicy policy_;
  mutable std::mutex mutex_;
  BatchingDiagnostics diagnostics_;
  int64_t unproven_batches_ = 0;
  // By the sizes of a request's inputs.
  std::map<std::string, std::vector<Shape>> output_shapes_;
};

detail::TensorBatching::TensorBatching(const Session& session, const TensorBatcherOptions& options)
    : state_(std::make_shared<State>(session, options)) {}

detail::BatchItem detail::TensorBatching::item(Inputs inputs, const RequestOptions& options) const {
  return state_->item(std::move(inputs), options);
}

std::vector<Outcome> detail::TensorBatching::operator()(const std::vector<Payload>& items,
                                                        const std::stop_token& stop) const {
  return state_->run(items, stop);
}

BatchingDiagnostics detail::TensorBatching::diagnostics() const { return state_->diagnostics(); }

const char* to_string(BatchMode mode) {
  constexpr std::array kNames{"apart", "stack", "pad"};
  return kNames.at(static_cast<size_t>(mode));
}

std::string to_json(const BatchingDiagnostics& diagnostics) {
  using json = nlohmann::ordered_json;
  const auto text_or_null = [](const std::string& text) { return text.empty() ? json() : json(printable(text)); };
  return json{{"mode", to_string(diagnostics.mode)},    {"proven", diagnostics.is_proven},
              {"node", text_or_null(diagnostics.node)}, {"reason", text_or_null(diagnostics.reason)},
              {"padded_runs", diagnostics.padded_runs}, {"stacked_runs", diagnostics.stacked_runs},
              {"single_runs", diagnostics.single_runs}, {"checks", diagnostics.checks}}
      .dump();
}

TensorBatcher::TensorBatcher(const Session& session, const TensorBatcherOptions& options)
    : batching_(session, options), core_(batching_, options.batching) {}

std::vector<Value> TensorBatcher::run(Inputs inputs, const RequestOptions& options) {
  return core_.run(batching_.item(std::move(inputs), options), options, WhenFull::Block).take<Values>();
}

std::vector<Value> TensorBatcher::try_run(Inputs inputs, const RequestOptions& options) {
  return core_.run(batching_.item(std::move(inputs), options), options, WhenFull::Refuse).take<Values>();
}

std::future<std::vector<Value>> TensorBatcher::submit(Inputs inputs, const RequestOptions& options,
                                                      WhenFull when_full) {
  auto [future, done] = detail::make_future<Values>();
  core_.submit(batching_.item(std::move(inputs), options), options, when_full, std::move(done));
  return std::move(future);
}

}  // namespace whimbrel
