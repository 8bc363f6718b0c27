#include <algorithm>

#include "model/graph/graph.h"
#include "ops/control/pieces.h"
#include "ops/control/scalars.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// A body's output that is collected from every iteration along a new axis.
struct ScanOutput {
  int body_index;
  ValueInfo declared;
  int64_t axis = 0;
  bool reversed = false;

  // Only the numbers among the body's sizes hold for all iterations.
  Facts facts(const Facts& each) const {
    Facts all = each.without_shape();
    if (!each.shape) return all;
    all.shape.emplace();
    for (const Dim size : *each.shape) all.shape->push_back(size.is_number() ? size : Dim::unknown());
    const int position = attribute_axis(axis, static_cast<int64_t>(each.shape->size()) + 1);
    all.shape->insert(all.shape->begin() + position, Dim::unknown());
    return all;
  }

  Tensor collect(const Call& io, const Subgraph& body, std::vector<Value>& pieces) const {
    if (pieces.empty()) return after_no_iterations(io, body.output_facts(body_index));
    if (reversed) std::reverse(pieces.begin(), pieces.end());
    return stack(io, pieces, attribute_axis(axis, pieces.front().tensor().rank() + 1));
  }

  Tensor after_no_iterations(const Call& io, const Facts& each) const {
    Shape shape;
    if (each.shape) {
      const bool has_hints = declared.shape && declared.shape->size() == each.shape->size();
      for (const Dim size : *each.shape) {
        const int64_t hint = has_hints ? std::max<int64_t>((*declared.shape)[shape.size()].size, 0) : 0;
        shape.push_back(size.is_number() ? size.number() : hint);
      }
    } else if (declared.shape) {
      for (const Dimension& size : *declared.shape) shape.push_back(std::max<int64_t>(size.size, 0));
    }
    const auto rank = static_cast<int64_t>(shape.size());
    shape.insert(shape.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank + 1 : axis, 0, rank), 0);
    return io.temporary(each.type != ElementType::Undefined ? each.type : declared.element_type, shape);
  }
};

void count_iteration(const Call& io, int64_t iteration) {
  if (iteration < io.limits().max_loop_iterations) return;
  fail(ErrorCode::LimitExceeded, "the loop passes the limit of {} iterations (max_loop_iterations)",
       io.limits().max_loop_iterations);
}

class Loop final : public Operator {
 public:
  explicit Loop(Attributes& attributes) : carried_(std::max(0, attributes.inputs() - 2)) {
    const auto body = attributes.require_graph("body");
    if (body.inputs != 2 + carried_ || body.outputs < 1 + std::max(carried_, attributes.outputs())) {
      fail(ErrorCode::InvalidModel,
           "the body has {} inputs and {} outputs, but {} carried values and {} outputs need {} and {}", body.inputs,
           body.outputs, carried_, attributes.outputs(), 2 + carried_, 1 + std::max(carried_, attributes.outputs()));
    }
    body_outputs_ = body.outputs;
    for (int i = 1 + carried_; i <= attributes.outputs(); ++i) scans_.push_back({i, body.graph->declared_outputs[i]});
    // The standard says scalars, but some exporters declare one element, and build the body on that.
    const auto shape_for = [](const ValueInfo& input) {
      return input.shape && input.shape->size() == 1 ? Shape{1} : Shape();
    };
    counter_shape_ = shape_for(body.graph->declared_inputs[0]);
    condition_shape_ = shape_for(body.graph->declared_inputs[1]);
  }

  void infer(Inference& io) const override {
    std::vector<Facts> inputs{{ValueKind::Tensor, ElementType::Int64, to_dims(counter_shape_)},
                              {ValueKind::Tensor, ElementType::Bool, to_dims(condition_shape_)}};
    for (int i = 0; i < carried_; ++i) inputs.push_back(io.facts(2 + i).without_shape());
    const std::vector<Facts> outputs = io.subgraph("body", inputs);
    for (int i = 0; i < carried_; ++i) io.set(i, inputs[2 + i]);
    for (const ScanOutput& scan : scans_) io.set(scan.body_index - 1, scan.facts(outputs[scan.body_index]));
  }

  void prepare(Preparation& load) override { body_ = load.subgraph("body"); }

  void run(Call& io) const override {
    const int64_t trips = io.has_input(0) ? only_element<int64_t>(io.value(0), "the trip count") : INT64_MAX;
    bool going = !io.has_input(1) || only_element<bool>(io.value(1), "the condition");
    const Tensor still_going = one_element(io, true, condition_shape_);
    std::vector<Value> inputs(2 + carried_);
    std::vector<Value> outputs(body_outputs_);
    std::vector<std::vector<Value>> pieces(scans_.size());
    for (int i = 0; i < carried_; ++i) inputs[2 + i] = io.take(2 + i);

    for (int64_t iteration = 0; going && iteration < trips; ++iteration) {
      count_iteration(io, iteration);
      inputs[0] = one_element(io, iteration, counter_shape_);
      inputs[1] = still_going;
      body_->run(io, inputs, outputs);
      going = only_element<bool>(outputs[0], "the body's condition");
      std::move(outputs.begin() + 1, outputs.begin() + 1 + carried_, inputs.begin() + 2);
      for (size_t i = 0; i < scans_.size(); ++i) pieces[i].push_back(std::move(outputs[scans_[i].body_index]));
    }

    for (int i = 0; i < carried_; ++i) io.set_output(i, std::move(inputs[2 + i]));
    for (size_t i = 0; i < scans_.size(); ++i)
      io.set_output(scans_[i].body_index - 1, scans_[i].collect(io, *body_, pieces[i]));
  }

 private:
  int carried_;
  int body_outputs_ = 0;
  std::vector<ScanOutput> scans_;
  Shape counter_shape_;
  Shape condition_shape_;
  std::shared_ptr<const Subgraph> body_;
};

Ints read_per_value(Attributes& attributes, const char* name, size_t count) {
  Ints values = attributes.get(name, Ints(count));
  if (values.size() != count)
    fail(ErrorCode::InvalidModel, "attribute '{}' has {} values, but must have {}", name, values.size(), count);
  return values;
}

// In opset 8 every value has a batch axis in front, and the first input is each batch row's length.
class Scan final : public Operator {
 public:
  explicit Scan(Attributes& attributes) : batched_(attributes.opset() < 9), first_(batched_ ? 1 : 0) {
    const auto scanned = attributes.require<int64_t>("num_scan_inputs");
    const auto body = attributes.require_graph("body");
    const int given = attributes.inputs() - first_;
    if (scanned < 1 || scanned > given || body.inputs != given || body.outputs < given - scanned ||
        body.outputs != attributes.outputs()) {
      fail(ErrorCode::InvalidModel,
           "a body of {} inputs and {} outputs does not fit {} inputs, {} of them scanned, and {} outputs", body.inputs,
           body.outputs, given, scanned, attributes.outputs());
    }
    states_ = given - static_cast<int>(scanned);
    const size_t collected = body.outputs - states_;
    const auto read = [&](const char* name, size_t count) {
      return batched_ ? Ints(count) : read_per_value(attributes, name, count);
    };
    input_axes_ = read("scan_input_axes", scanned);
    input_directions_ = read_per_value(attributes, batched_ ? "directions" : "scan_input_directions", scanned);
    const Ints axes = read("scan_output_axes", collected);
    const Ints directions = read("scan_output_directions", collected);
    for (int i = 0; i < collected; ++i) {
      scans_.push_back({states_ + i, body.graph->declared_outputs[states_ + i], axes[i], directions[i] != 0});
    }
  }

  void infer(Inference& io) const override {
    std::vector<Facts> inputs;
    for (int i = 0; i + first_ < io.inputs(); ++i) {
      Facts& each = inputs.emplace_back(io.facts(first_ + i));
      if (i < states_ || batched_) each.shape.reset();
      if (each.shape)
        each.shape->erase(each.shape->begin() +
                          attribute_axis(input_axes_[i - states_], static_cast<int64_t>(each.shape->size())));
    }
    const std::vector<Facts> outputs = io.subgraph("body", inputs);
    for (int i = 0; i < states_; ++i) io.set(i, inputs[i]);
    for (const ScanOutput& scan : scans_) {
      io.set(scan.body_index,
             batched_ ? outputs[scan.body_index].without_shape() : scan.facts(outputs[scan.body_index]));
    }
  }

  void prepare(Preparation& load) override { body_ = load.subgraph("body"); }

  void run(Call& io) const override {
    std::vector<Tensor> inputs;
    for (int i = first_; i < io.inputs(); ++i) inputs.push_back(io.input(i));
    std::vector<Value> results = batched_ ? scan_batch(io, inputs) : scan(io, inputs);
    for (int i = 0; i < io.outputs(); ++i) io.set_output(i, std::move(results[i]));
  }

 private:
  std::vector<Value> scan(Call& io, const std::vector<Tensor>& given) const {
    std::vector<int> axes;
    int64_t length = 0;
    for (size_t i = 0; i < input_axes_.size(); ++i) {
      const Tensor& input = given[states_ + i];
      axes.push_back(attribute_axis(input_axes_[i], input.rank()));
      if (i > 0) unify(length, input.shape()[axes[i]], "the lengths of the scanned inputs");
      length = input.shape()[axes[i]];
    }

    std::vector<Value> inputs(given.begin(), given.end());
    std::vector<Value> outputs(states_ + scans_.size());
    std::vector<std::vector<Value>> pieces(scans_.size());
    for (int64_t step = 0; step < length; ++step) {
      for (size_t i = 0; i < axes.size(); ++i) {
        inputs[states_ + i] =
            pick(io, given[states_ + i], axes[i], input_directions_[i] != 0 ? length - 1 - step : step);
      }
      body_->run(io, inputs, outputs);
      std::move(outputs.begin(), outputs.begin() + states_, inputs.begin());
      for (size_t i = 0; i < scans_.size(); ++i) pieces[i].push_back(std::move(outputs[states_ + i]));
    }
    std::move(inputs.begin(), inputs.begin() + states_, outputs.begin());
    for (size_t i = 0; i < scans_.size(); ++i) outputs[states_ + i] = scans_[i].collect(io, *body_, pieces[i]);
    return outputs;
  }

  std::vector<Value> scan_batch(Call& io, const std::vector<Tensor>& given) const {
    const Shape& last = given.back().shape();
    for (size_t i = 0; i < given.size(); ++i) {
      const Shape& shape = given[i].shape();
      if (last.size() < 2 || shape.size() < (i < states_ ? 1 : 2) || shape[0] != last[0] || shape[0] == 0 ||
          (i >= states_ && shape[1] != last[1])) {
        fail(ErrorCode::InvalidArgument, "inputs of shapes {} and {} do not share a batch and a length", shape, last);
      }
    }
    const Shape lengths = io.has_input(0) ? io.input_ints(0) : Shape(last[0], last[1]);
    if (lengths.size() != last[0] ||
        std::any_of(lengths.begin(), lengths.end(), [&](int64_t n) { return n < 1 || n > last[1]; })) {
      fail(ErrorCode::InvalidArgument, "the lengths {} do not fit an input of shape {}", lengths, last);
    }

    std::vector<std::vector<Value>> rows(io.outputs());
    for (int64_t row = 0; row < last[0]; ++row) {
      std::vector<Tensor> inputs;
      for (const Tensor& input : given) {
        const Tensor whole = pick(io, input, 0, row);
        inputs.push_back(inputs.size() < states_ ? whole : cut(io, whole, 0, 0, lengths[row]));
      }
      const std::vector<Value> results = scan(io, inputs);
      for (int i = 0; i < io.outputs(); ++i)
        rows[i].push_back(i < states_ ? results[i] : padded(io, results[i].tensor(), last[1]));
    }
    std::vector<Value> outputs;
    for (const std::vector<Value>& pieces : rows) outputs.emplace_back(stack(io, pieces, 0));
    return outputs;
  }

  static Tensor padded(const Call& io, const Tensor& steps, int64_t length) {
    Shape missing = steps.shape();
    missing[0] = length - missing[0];
    Tensor zeros = io.temporary(steps.type(), missing);
    fill_zeros(zeros);
    return concatenate(io, std::vector<Value>{steps, zeros}, 0);
  }

  bool batched_;
  int first_;
  int states_ = 0;
  Ints input_axes_;
  Ints input_directions_;
  std::vector<ScanOutput> scans_;
  std::shared_ptr<const Subgraph> body_;
};

class SequenceMap final : public Operator {
 public:
  explicit SequenceMap(Attributes& attributes) {
    const auto body = attributes.require_graph("body");
    if (body.inputs != attributes.inputs() || body.outputs != attributes.outputs()) {
      fail(ErrorCode::InvalidModel, "the body has {} inputs and {} outputs, but the node has {} and {}", body.inputs,
           body.outputs, attributes.inputs(), attributes.outputs());
    }
  }

  void infer(Inference& io) const override {
    std::vector<Facts> inputs;
    for (int i = 0; i < io.inputs(); ++i) {
      Facts& each = inputs.emplace_back(io.facts(i));
      if (each.kind == ValueKind::Sequence) each.kind = ValueKind::Tensor;
    }
    const std::vector<Facts> outputs = io.subgraph("body", inputs);
    for (int i = 0; i < io.outputs(); ++i) io.set(i, {ValueKind::Sequence, outputs[i].type});
  }

  void prepare(Preparation& load) override { body_ = load.subgraph("body"); }

  void run(Call& io) const override {
    const auto length = static_cast<int64_t>(io.value(0).items().size());
    const auto is_mapped = [&](int index) { return io.value(index).kind() == ValueKind::Sequence; };
    for (int i = 1; i < io.inputs(); ++i) {
      if (is_mapped(i)) unify(length, static_cast<int64_t>(io.value(i).items().size()), "the lengths of the sequences");
    }
    std::vector<Value> inputs(io.inputs());
    std::vector<Value> outputs(io.outputs());
    std::vector<std::vector<Value>> results(io.outputs());
    for (int64_t item = 0; item < length; ++item) {
      for (int i = 0; i < io.inputs(); ++i) inputs[i] = is_mapped(i) ? io.value(i).items()[item] : io.value(i);
      body_->run(io, inputs, outputs);
      for (int i = 0; i < io.outputs(); ++i) results[i].push_back(std::move(outputs[i]));
    }
    for (int i = 0; i < io.outputs(); ++i) io.set_output(i, Value::sequence(std::move(results[i])));
  }

 private:
  std::shared_ptr<const Subgraph> body_;
};

}  // namespace

void add_loop_ops(Registry& ops) {
  ops.add<Loop>("Loop", since(1)).inputs(0, kAnyNumber).dynamic();
  ops.add<Scan>("Scan", since(8)).inputs(0, kAnyNumber).dynamic();
  ops.add<SequenceMap>("SequenceMap", since(17)).inputs(1, kAnyNumber).dynamic();
}

}  // namespace whimbrel
