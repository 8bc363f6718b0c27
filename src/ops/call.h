#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/threads/compute.h"
#include "ops/inference.h"
#include "whimbrel/allocator.h"
#include "whimbrel/limits.h"
#include "whimbrel/options.h"

namespace whimbrel {

class Operator;
struct LeftPadding;

// What all the nodes of one run share.
class RunContext {
 public:
  RunContext(Compute run_compute, const Limits& run_limits, const std::shared_ptr<Allocator>& result_allocator)
      : compute(std::move(run_compute)), limits(run_limits), allocator(result_allocator) {}
  virtual ~RunContext() = default;

  // The seed for the next execution of a random node.
  virtual uint64_t next_seed(uint64_t stream) = 0;

  Compute compute;
  const Limits& limits;
  // For the tensors that leave the run.
  const std::shared_ptr<Allocator>& allocator;
  // From the options of the run or of its session.
  bool skip_padding = false;
  std::span<const int64_t> row_lengths;
  const LeftPadding* left_padding = nullptr;
};

// An input or output of one execution.
struct Port {
  // Null where it is omitted.
  Value* value = nullptr;
  // For an input: no later step reads it, so this one may move from it or overwrite it.
  bool is_last_read = false;
  // For an output: it is returned to the caller, so it must not live in the run's arena.
  bool leaves_run = false;
  // For an output that leaves the run: the caller's buffer, if there is one.
  const Tensor* buffer = nullptr;
};

// One execution of a node. Errors thrown from it get the node's name from the executor.
class Call final : private Inference {
 public:
  struct Site {
    std::span<const Port> inputs;
    std::span<const Port> captures;
    std::span<const Port> outputs;
    // A bit for each input whose memory output 0 may take.
    uint32_t in_place = 0;
    uint64_t random_stream = 0;
    const LeftPadding* left_padding = nullptr;
    Precision precision = Precision::Float32;
  };

  // `inferred` is working space, an element for each output.
  Call(RunContext& context, const Site& site, std::span<Facts> inferred)
      : Inference(inferred), context_(context), site_(site) {}

  // Applies the shape rule if asked to, and runs the operator unless all of its outputs are known to be empty.
  void execute(const Operator& op, bool infer);

  int inputs() const override { return static_cast<int>(site_.inputs.size()); }
  bool has_input(int index) const override { return index < inputs() && site_.inputs[index].value != nullptr; }
  const Value& value(int index) const {
    if (!has_input(index)) missing_input(index);
    return *site_.inputs[index].value;
  }
  const Tensor& input(int index) const { return value(index).tensor(); }
  template <class T>
  const T* input(int index) const {
    return input(index).data<T>();
  }
  // The elements of an int64 or int32 input.
  Shape input_ints(int index) const { return to_shape(ints(index)); }
  // The input, moved where this is its last reader.
  Value take(int index);

  using Inference::outputs;
  // False for an omitted output.
  bool has_output(int index) const { return index < outputs() && site_.outputs[index].value != nullptr; }
  // As the shape rule gave them.
  Shape output_shape(int index) const;
  ElementType output_type(int index) const { return outputs_[index].type; }
  // Uninitialised, and allocated on first use as the shape rule says. It may share the memory of an input that the
  // operator's table line offers with in_place(). The output must exist: see has_output().
  Tensor& output(int index);
  template <class T>
  T* output(int index) {
    return output(index).data<T>();
  }
  // For an output whose shape depends on the data.
  Tensor& allocate_output(int index, ElementType type, Shape shape);
  // For an output that is an input, a part of one, or a temporary. It does nothing if the output does not exist.
  void set_output(int index, Value value);

  // An uninitialised tensor from the run's memory, within its limits.
  Tensor temporary(ElementType type, Shape shape) const;

  Compute& compute() const { return context_.compute; }
  const Limits& limits() const { return context_.limits; }
  // Different for each node and each of its executions, and fixed by the run's seed.
  uint64_t random_seed() const { return context_.next_seed(site_.random_stream); }
  // What the operator reported when it was prepared.
  Precision precision() const { return site_.precision; }
  // Null unless the node's results at padded positions are free.
  const LeftPadding* left_padding() const { return site_.left_padding; }
  // For the event log: a multiply-add counts as two.
  void count_flops(int64_t flops) { flops_ += flops; }
  // For the event log too: the node has no vector kernel, and goes an element at a time.
  void mark_generic() { is_generic_ = true; }

  // For the executor.
  int64_t flops() const { return flops_; }
  bool is_generic() const { return is_generic_; }
  RunContext& context() const { return context_; }
  std::span<const Port> captures() const { return site_.captures; }
  Port output_port(int index) const { return has_output(index) ? site_.outputs[index] : Port(); }

 private:
  Facts facts(int index) const override;
  ElementType type(int index) const override { return input(index).type(); }
  Dims shape(int index) const override { return to_dims(input(index).shape()); }
  int rank(int index) const override { return input(index).rank(); }
  Dims ints(int index) const override { return ints_of(input(index), index); }
  const Tensor& tensor(int index) const override { return input(index); }
  std::vector<Facts> subgraph(std::string_view attribute, const std::vector<Facts>& inputs) override;

  void check_limits(const Shape& shape) const;
  bool inferred_empty(int index) const;
  const Tensor* reusable_input(ElementType type, const Shape& shape, bool leaves_run) const;

  RunContext& context_;
  const Site& site_;
  int64_t flops_ = 0;
  bool is_generic_ = false;
};

// A graph attribute, planned once.
class Subgraph {
 public:
  virtual ~Subgraph() = default;

  // Binds its declared inputs, which it moves from, and the outer values that it captures.
  virtual void run(Call& owner, std::span<Value> inputs, std::span<Value> outputs) const = 0;

  // What is known of an output at load, such as the type of a scan output after no iterations.
  virtual const Facts& output_facts(int index) const = 0;
};

}  // namespace whimbrel
