#pragma once

#include <memory>
#include <string_view>

#include "base/element_type.h"
#include "base/fail.h"
#include "ops/attributes.h"
#include "ops/call.h"
#include "ops/inference.h"
#include "whimbrel/options.h"

namespace whimbrel {

// What an operator may use, once, before its first run.
class Preparation {
 public:
  // Null unless the input is a constant.
  virtual Constant* constant(int index) const = 0;
  // Says that runs need only the type and shape of a constant input, because the operator has packed it.
  virtual void release(int index) = 0;
  // What is known of an input that is present.
  virtual const Facts& facts(int index) const = 0;
  // Null if the node has no such graph attribute.
  virtual std::shared_ptr<const Subgraph> subgraph(std::string_view attribute) = 0;
  // The session's threads, for packing.
  virtual const Compute& compute() const = 0;
  // SessionOptions::low_memory.
  virtual bool low_memory() const = 0;
  // The lowest that this node may use: the session's, unless the node must stay in floats.
  virtual Precision precision() const = 0;
  // For the diagnostics: an operator that asks for precision() says what it computes in, and how it stores weights.
  virtual void report_precision(Precision arithmetic, ElementType weights) = 0;

 protected:
  ~Preparation() = default;
};

// What a node means. The constructor reads its Attributes. Runs share the operator, so they never change it.
//
// Which error: InvalidModel for what no input can mend (attributes, element types), InvalidArgument for sizes and
// values, UnsupportedOperator for valid ONNX that the engine lacks. The node's name is added for you.
class Operator {
 public:
  virtual ~Operator() = default;

  // Checks the inputs' types and shapes, and gives those of the outputs. It comes before each run, so run() may rely
  // on its checks.
  virtual void infer(Inference& io) const = 0;

  // Constant folding skips it, so an operator must also run unprepared, unless it owns a subgraph.
  virtual void prepare(Preparation& /*load*/) {}

  virtual void run(Call& io) const = 0;
};

// An operator that shows what it has parsed, so that passes and other providers never read its attributes again.
template <class Spec>
class OperatorWithSpec : public Operator {
 public:
  const Spec& spec() const { return spec_; }

 protected:
  explicit OperatorWithSpec(Spec spec = {}) : spec_(std::move(spec)) {}

  // Set by the constructor alone.
  Spec spec_;
};

// Null if the operator has no spec of that type.
template <class Spec>
const Spec* find_spec(const Operator& op) {
  const auto* known = dynamic_cast<const OperatorWithSpec<Spec>*>(&op);
  return known != nullptr ? &known->spec() : nullptr;
}

template <class Spec>
const Spec& spec_of(const Operator& op) {
  const Spec* spec = find_spec<Spec>(op);
  if (spec == nullptr) fail(ErrorCode::Internal, "the operator has another spec than its kernel expects");
  return *spec;
}

// An operator whose output is its first input under another shape.
class ViewOperator : public Operator {
 public:
  void run(Call& io) const override { io.set_output(0, io.input(0).reshaped(io.output_shape(0))); }
};

[[noreturn]] void unsupported_type(ElementType type);

// Calls body.operator()<T>() for the T among Ts that stores `type`.
template <class... Ts, class Body>
void with_type(ElementType type, const Body& body) {
  if (!((type == kElementType<Ts> && (body.template operator()<Ts>(), true)) || ...)) unsupported_type(type);
}

}  // namespace whimbrel
