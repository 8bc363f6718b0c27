#include "whimbrel/tensor_batcher.h"

#include <algorithm>
#include <cstdio>

#include "base/fail.h"
#include "cpu/vector/convert.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

struct Request {
  // In order of name.
  Inputs inputs;
  int64_t rows = 0;
  // Along the padded axis.
  int64_t length = 1;
};

bool is_ragged(const Session& session, const std::string& name, const Tensor& tensor) {
  const auto declared = std::find_if(session.inputs().begin(), session.inputs().end(),
                                     [&](const ValueInfo& input) { return input.name == name; });
  if (declared == session.inputs().end() || tensor.rank() < 2) return false;
  return !declared->shape || (declared->shape->size() >= 2 && (*declared->shape)[1].size < 0);
}

// Copies a box of `sizes` between the given rows of two tensors.
void copy_rows(const Tensor& source, int64_t from, Tensor& target, int64_t to, const Shape& sizes,
               const Compute& compute) {
  if (element_count(sizes) == 0) return;
  const Shape source_steps = cpu::dense_strides(source.shape());
  const Shape target_steps = cpu::dense_strides(target.shape());
  Mover(source, target)
      .copy_box(sizes, from * source_steps[0], source_steps, to * target_steps[0], target_steps, compute);
}

// Which axes of the outputs follow the inputs' length. Declared shapes are often wrong, so it learns that from the
// first two lengths, and holds every later run to it. An axis may change only now and then, as behind a stride, so
// nothing is assumed of a length below all that have run.
class OutputShapes {
 public:
  bool can_unpad(int64_t length) const { return state_ == State::Known && length >= shortest_; }

  void observe(const std::vector<Value>& outputs, int64_t length) {
    shortest_ = std::min(shortest_, length);
    if (state_ == State::Unseen) {
      for (const Value& output : outputs) first_shapes_.push_back(output.tensor().shape());
      first_length_ = length;
      state_ = State::SeenOnce;
    } else if (state_ != State::CannotUnpad && length != first_length_) {
      const bool was_known = std::exchange(state_, State::Known) == State::Known;
      const std::vector<Shape> earlier = std::exchange(ragged_axes_, {});
      for (size_t i = 0; i < outputs.size(); ++i) compare(first_shapes_.at(i), outputs[i].tensor().shape(), length);
      if (was_known && ragged_axes_ != earlier) state_ = State::CannotUnpad;
    }
  }

  Shape unpadded(size_t output, Shape shape, int64_t length) const {
    for (const int64_t axis : ragged_axes_.at(output)) {
      if (axis < shape.size()) shape[axis] = std::min(shape[axis], length);
    }
    return shape;
  }

 private:
  enum class State { Unseen, SeenOnce, Known, CannotUnpad };

  void compare(const Shape& first, const Shape& second, int64_t length) {
    Shape& axes = ragged_axes_.emplace_back();
    if (first.size() != second.size()) state_ = State::CannotUnpad;
    for (size_t axis = 1; state_ == State::Known && axis < first.size(); ++axis) {
      if (first[axis] == second[axis]) continue;
      if (first[axis] != first_length_ || second[axis] != length) state_ = State::CannotUnpad;
      axes.push_back(static_cast<int64_t>(axis));
    }
  }

  State state_ = State::Unseen;
  std::vector<Shape> first_shapes_;
  int64_t first_length_ = 0;
  int64_t shortest_ = INT64_MAX;
  std::vector<Shape> ragged_axes_;
};

// It runs on the dispatcher alone.
class BatchRunner {
 public:
  BatchRunner(Session session, TensorBatcherOptions options)
      : session_(std::move(session)), options_(std::move(options)) {
    for (const auto& pad : options_.pad_values) {
      const auto named = [&](const ValueInfo& input) { return input.name == pad.first; };
      if (std::any_of(session_.inputs().begin(), session_.inputs().end(), named)) continue;
      fail(ErrorCode::InvalidArgument, "pad_values names '{}', which is no input of the model", pad.first);
    }
  }

  std::vector<detail::Outcome> operator()(const std::vector<detail::Payload>& items, const std::stop_token& stop) {
    std::vector<const Request*> requests;
    for (const detail::Payload& item : items) requests.push_back(static_cast<const Request*>(item.get()));
    const auto same_length = [&](const Request* request) { return request->length == requests[0]->length; };
    const auto can_unpad = [&](const Request* request) { return shapes_.can_unpad(request->length); };
    if (requests.size() > 1 &&
        (std::ranges::all_of(requests, can_unpad) || std::ranges::all_of(requests, same_length))) {
      try {
        if (std::vector<detail::Outcome> outcomes = run_together(requests, stop); !outcomes.empty()) return outcomes;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::InvalidArgument && error.code() != ErrorCode::LimitExceeded) throw;
        // One request may be at fault, and running them apart tells which.
      }
    }
    std::vector<detail::Outcome> outcomes;
    for (const Request* request : requests) {
      try {
        outcomes.push_back(run_together({request}, stop)[0]);
      } catch (...) {
        outcomes.push_back({nullptr, std::current_exception()});
      }
    }
    return outcomes;
  }

 private:
  // Empty if the outputs show that they cannot be unpadded.
  std::vector<detail::Outcome> run_together(const std::vector<const Request*>& requests, const std::stop_token& stop) {
    RunOptions run{.stop_token = stop};
    int64_t rows = 0;
    int64_t longest = 0;
    int64_t shortest = INT64_MAX;
    for (const Request* request : requests) {
      rows += request->rows;
      longest = std::max(longest, request->length);
      shortest = std::min(shortest, request->length);
    }
    // The engine knows the padded sequence by its length alone, so no other may be as long.
    const auto is_as_long = [&](const auto& input) {
      const Shape& shape = input.second.tensor().shape();
      return shape.size() > 1 && shape[1] == longest;
    };
    for (size_t i = 0; shortest < longest && i < requests.size(); ++i) {
      const int64_t length = std::ranges::any_of(requests[i]->inputs, is_as_long) ? longest : requests[i]->length;
      run.row_lengths.insert(run.row_lengths.end(), requests[i]->rows, length);
    }
    const Inputs inputs = requests.size() == 1 ? requests[0]->inputs : stack(requests, rows, longest);
    const std::vector<Value> outputs = options_.execute ? options_.execute(inputs, run) : session_.run(inputs, {}, run);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Shape& shape = outputs[i].tensor().shape();
      if (shape.empty() || shape[0] != rows)
        fail(ErrorCode::InvalidArgument, "output {} has shape {}, but the batch has {} rows", i, shape, rows);
    }
    shapes_.observe(outputs, longest);
    if (shortest < longest && !shapes_.can_unpad(shortest)) return {};
    if (requests.size() == 1) return {{std::make_shared<std::vector<Value>>(outputs)}};

    std::vector<detail::Outcome> outcomes;
    int64_t row = 0;
    for (const Request* request : requests) {
      auto own = std::make_shared<std::vector<Value>>();
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Tensor& whole = outputs[i].tensor();
        Shape shape = request->length == longest ? whole.shape() : shapes_.unpadded(i, whole.shape(), request->length);
        shape[0] = request->rows;
        copy_rows(whole, row, own->emplace_back(Tensor(whole.type(), shape)).tensor(), 0, shape, compute_);
      }
      outcomes.push_back({std::move(own)});
      row += request->rows;
    }
    return outcomes;
  }

  Inputs stack(const std::vector<const Request*>& requests, int64_t rows, int64_t longest) const {
    Inputs inputs;
    for (const auto& [name, first] : requests[0]->inputs) {
      Shape shape = first.tensor().shape();
      shape[0] = rows;
      if (is_ragged(session_, name, first.tensor())) shape[1] = longest;
      Tensor stacked(first.tensor().type(), shape);
      if (const auto pad = options_.pad_values.find(name); pad != options_.pad_values.end()) {
        Tensor filler(stacked.type(), {});
        cpu::convert(Tensor::view(ElementType::Float64, {}, &pad->second), filler, compute_);
        fill_with(filler, stacked, compute_);
      }
      int64_t row = 0;
      for (const Request* request : requests) {
        const Tensor& part = request->inputs[inputs.size()].second.tensor();
        copy_rows(part, 0, stacked, std::exchange(row, row + request->rows), part.shape(), compute_);
      }
      inputs.emplace_back(name, std::move(stacked));
    }
    return inputs;
  }

  Session session_;
  TensorBatcherOptions options_;
  OutputShapes shapes_;
  Compute compute_;
};

}  // namespace

detail::Batcher::Function detail::tensor_batch_function(const Session& session, const TensorBatcherOptions& options) {
  return BatchRunner(session, options);
}

// Requests share a batch only if they differ in nothing but their rows and their length.
detail::BatchItem detail::tensor_batch_item(const Session& session, Inputs inputs) {
  std::sort(inputs.begin(), inputs.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  std::optional<int64_t> rows;
  std::optional<int64_t> length;
  std::string group;
  for (const auto& [name, value] : inputs) {
    if (value.kind() != ValueKind::Tensor || value.tensor().rank() == 0 || value.tensor().shape()[0] == 0) {
      fail(ErrorCode::InvalidArgument, "input '{}' must be a tensor with one or more rows", name);
    }
    Shape shape = value.tensor().shape();
    const bool ragged = is_ragged(session, name, value.tensor());
    if (rows.value_or(shape[0]) != shape[0] || (ragged && length.value_or(shape[1]) != shape[1])) {
      fail(ErrorCode::InvalidArgument, "input '{}' has shape {}, but the others have {} rows of length {}", name, shape,
           *rows, length.value_or(1));
    }
    rows = std::exchange(shape[0], 0);
    if (ragged) length = std::exchange(shape[1], 0);
    group += fmt::format("{}:{}{}{}", name.size(), name, value.tensor().type(), shape);
  }
  if (!rows) fail(ErrorCode::InvalidArgument, "the request has no inputs");
  return {std::make_shared<Request>(Request{std::move(inputs), *rows, length.value_or(1)}), length.value_or(1), group,
          *rows};
}

TensorBatcher::TensorBatcher(const Session& session, const TensorBatcherOptions& options)
    : session_(session), core_(detail::tensor_batch_function(session, options), options.batching) {
  if (session.mixes_rows()) {
    std::fputs(
        "whimbrel: the model is dynamically quantized, so a batched result depends on its neighbours; see "
        "per_row_quantization\n",
        stderr);
  }
}

std::vector<Value> TensorBatcher::run(Inputs inputs, const RequestOptions& options) {
  return core_.run(detail::tensor_batch_item(session_, std::move(inputs)), options, WhenFull::Block)
      .take<std::vector<Value>>();
}

std::vector<Value> TensorBatcher::try_run(Inputs inputs, const RequestOptions& options) {
  return core_.run(detail::tensor_batch_item(session_, std::move(inputs)), options, WhenFull::Refuse)
      .take<std::vector<Value>>();
}

std::future<std::vector<Value>> TensorBatcher::submit(Inputs inputs, const RequestOptions& options,
                                                      WhenFull when_full) {
  auto [future, done] = detail::make_future<std::vector<Value>>();
  core_.submit(detail::tensor_batch_item(session_, std::move(inputs)), options, when_full, std::move(done));
  return std::move(future);
}

}  // namespace whimbrel
