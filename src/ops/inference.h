#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "model/graph/facts.h"

namespace whimbrel {

// What a shape rule reads and writes. The one rule serves the load, where dimensions may be symbols, and each run.
//
// At load, asking for what is not known yet throws Undecided, which ends the rule quietly. So a rule sets the types
// of all its outputs first, and is otherwise written as if everything were known. A size that depends on the data is
// Dim::unknown(); the operator then allocates that output itself.
class Inference {
 public:
  virtual int inputs() const = 0;
  // False for an omitted input. Any other question about one is InvalidModel.
  virtual bool has_input(int index) const = 0;
  // All that is known of an input; it never throws Undecided.
  virtual Facts facts(int index) const = 0;
  virtual ElementType type(int index) const = 0;
  virtual Dims shape(int index) const = 0;
  virtual int rank(int index) const = 0;
  // The elements of an int64 or int32 input, such as a shape or axes. At load some may be symbols or unknown.
  virtual Dims ints(int index) const = 0;
  // The input itself, which at load must be a constant.
  virtual const Tensor& tensor(int index) const = 0;

  // At load only: works out a graph attribute from facts about its declared inputs, and returns those of its outputs.
  virtual std::vector<Facts> subgraph(std::string_view attribute, const std::vector<Facts>& inputs) = 0;

  int outputs() const { return static_cast<int>(outputs_.size()); }
  // Setting an output that the node does not have does nothing.
  void set(int index, Facts facts) {
    if (index < outputs()) outputs_[index] = std::move(facts);
  }
  void set_type(int index, ElementType type) {
    if (index >= outputs()) return;
    outputs_[index].kind = ValueKind::Tensor;
    outputs_[index].type = type;
  }
  void set_shape(int index, Dims shape) {
    if (index < outputs()) outputs_[index].shape = std::move(shape);
  }

 protected:
  explicit Inference(std::span<Facts> outputs) : outputs_(outputs) {}
  ~Inference() = default;

  [[noreturn]] static void missing_input(int index);
  static Dims ints_of(const Tensor& tensor, int index);

  std::span<Facts> outputs_;
};

}  // namespace whimbrel
