#pragma once

#include <functional>
#include <map>
#include <span>

#include "passes/analysis/evaluate.h"
#include "passes/batching/flow.h"
#include "passes/batching/verdict.h"

namespace whimbrel::batching {

// What all steps of one analysis share.
struct Walk {
  const Registry& operators;
  Evaluator evaluator;
  BatchSizes sizes;
  RowVerdict& verdict;
  bool pads_left;
  // The inputs behind the masks that the proof relies on.
  std::bitset<64> masks = {};
};

// For each axis of an input, the axis of the result that it runs along.
using AxisMap = std::vector<int>;
// In place of that, for an axis whose elements the operator combines or rearranges.
constexpr int kAcross = -1;

// The axes of an input that broadcasts into a result of that rank.
AxisMap right_aligned(int rank, int result_rank);

struct Operand {
  Flow flow;
  Dims shape;
  AxisMap axes;

  // Removes and returns the parts of an axis. The calling rule must then say what becomes of them.
  std::vector<Part> take(int axis);
};

// From what each operand holds at a padded position, what the result does.
using CombineFills = std::function<Fill(std::span<const Fill>)>;
Fill same_fill(std::span<const Fill> fills);
Fill mixed_fill(std::span<const Fill> fills);
Fill product_fill(std::span<const Fill> fills);

// A rule's view of one node. A rule asks for the inputs that it understands, and sets the outputs. What it leaves out
// is safe: an input that depends on the batch and is not asked for, an output that is not set, and a result that does
// not fit the symbolic shape are all obstacles. Methods throw an Obstacle where they cannot answer.
class Step {
 public:
  Step(Walk& walk, const Node& node, std::vector<const Flow*> inputs);

  Walk& walk() const { return walk_; }
  const Node& node() const { return node_; }
  bool has(int input) const { return node_.input(input) != nullptr; }
  const Dims& shape(int input) const;
  int rank(int input) const { return static_cast<int>(shape(input).size()); }
  const Dims& output_shape(int output = 0) const;
  int output_rank() const { return static_cast<int>(output_shape().size()); }
  // Counted from the front.
  int axis(int64_t given, int rank) const;
  int axis_attribute(int64_t fallback) const { return axis(node_.attribute("axis", fallback), rank(0)); }

  // An input that is read as data. Without a map, it keeps its axes.
  Operand data(int input, AxisMap axes = {});
  // An input that broadcasts into output 0.
  Operand broadcast(int input) { return data(input, right_aligned(rank(input), output_rank())); }
  // An input that is read as indices. Unlike data, it may hold row numbers and positions.
  Operand index(int input, AxisMap axes = {});
  // The elements of a shape input. Those that are unknown are the same for every request.
  Dims sizes(int input);
  // A list of numbers that is an attribute in older opsets. Empty if there is none.
  Ints list(std::string_view attribute, int input) const;

  // The parts of a result whose axes come from the operands. Two that share an axis must agree on it, or broadcast.
  Flow merge(const std::vector<Operand>& operands, const CombineFills& combine = mixed_fill) const;
  // The parts of an axis of that size along which a value repeats.
  std::vector<Part> repeated_along(int axis, Dim size) const;
  // Records that a mask hides the padding.
  void rely_on(const Fill& mask) const;
  void needs_length(int64_t least) const;

  void set(Flow flow, int output = 0);
  void set_all(const Flow& flow);

  [[noreturn]] void wrong(std::string_view what) const;
  [[noreturn]] void unknown(std::string_view what) const;
  // For an operator that combines the elements along a part.
  [[noreturn]] void reads_across(const Part& part) const;

  // After the rule: the outputs' flows.
  std::vector<Flow> finish();

 private:
  void check_alignment(const std::vector<Operand>& operands) const;
  void check_against_shape(const Flow& flow, int output) const;

  Walk& walk_;
  const Node& node_;
  std::vector<const Flow*> inputs_;
  std::vector<bool> is_read_;
  std::vector<std::optional<Flow>> outputs_;
};

using Rule = void (*)(Step&);
using Rules = std::map<std::string, Rule, std::less<>>;

void add_movement_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_computing_rules(Rules& rules);
void add_sequence_rules(Rules& rules);
void elementwise_rule(Step& step);

}  // namespace whimbrel::batching
