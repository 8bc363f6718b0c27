#include "passes/batching/step.h"

#include <algorithm>
#include <numeric>

#include "passes/analysis/edges.h"

namespace whimbrel::batching {
namespace {

bool is_same_factor(const Part& a, const Part& b) { return a.role == b.role && a.outer == b.outer; }

// The operand's own form of a part of the result, or null if it broadcasts there.
const Part* own_part(const Operand& operand, const Part& part) {
  const auto own = std::ranges::find_if(operand.flow.parts, [&](const Part& other) {
    return operand.axes[other.axis] == part.axis && is_same_factor(other, part);
  });
  return own == operand.flow.parts.end() ? nullptr : &*own;
}

Fill fill_of(const Flow& flow, const Part* own) {
  if (own == nullptr) return flow.everywhere ? Fill::exact(*flow.everywhere) : Fill();
  Fill fill = own->padding;
  const auto is_query = [&](const Part& part) { return &part != own && part.role == Role::Length && !part.is_uniform; };
  fill.differs_by_query |= fill.kind == Fill::Kind::Exact && std::ranges::any_of(flow.parts, is_query);
  return fill;
}

}  // namespace

AxisMap right_aligned(int rank, int result_rank) {
  AxisMap axes(rank);
  std::iota(axes.begin(), axes.end(), result_rank - rank);
  for (int& axis : axes) axis = std::max(axis, kAcross);
  return axes;
}

std::vector<Part> Operand::take(int axis) {
  std::vector<Part> taken;
  for (const Part& part : flow.parts) {
    if (part.axis != axis) continue;
    taken.push_back(part);
    taken.back().padding = fill_of(flow, &part);
  }
  std::erase_if(flow.parts, [&](const Part& part) { return part.axis == axis; });
  axes[axis] = kAcross;
  return taken;
}

Fill same_fill(std::span<const Fill> fills) {
  const auto is_like_first = [&](const Fill& fill) {
    return fill.kind == fills[0].kind && fill.value == fills[0].value;
  };
  if (!std::ranges::all_of(fills, is_like_first)) return mixed_fill(fills);
  Fill result = fills[0];
  for (const Fill& fill : fills) result.sources |= fill.sources;
  return result;
}

Fill mixed_fill(std::span<const Fill> fills) {
  return {std::ranges::all_of(fills, &Fill::is_finite) ? Fill::Kind::Ordinary : Fill::Kind::Wild};
}

Fill product_fill(std::span<const Fill> fills) {
  const auto zero = std::ranges::find_if(fills, [](const Fill& fill) { return fill.is(0); });
  return zero != fills.end() && std::ranges::all_of(fills, &Fill::is_finite) ? *zero : mixed_fill(fills);
}

Step::Step(Walk& walk, const Node& node, std::vector<const Flow*> inputs)
    : walk_(walk), node_(node), inputs_(std::move(inputs)), is_read_(inputs_.size()), outputs_(node.outputs().size()) {}

const Dims& Step::shape(int input) const {
  if (!has(input) || node_.input(input)->rank() < 0) unknown("takes a value whose rank is not known before a run");
  return *node_.input(input)->facts.shape;
}

const Dims& Step::output_shape(int output) const {
  const Edge* edge = node_.output(output);
  if (edge == nullptr || edge->rank() < 0) unknown("makes a value whose rank is not known before a run");
  return *edge->facts.shape;
}

int Step::axis(int64_t given, int rank) const {
  if (given < -rank || given >= rank) unknown("has an axis that is out of range");
  return static_cast<int>(given < 0 ? given + rank : given);
}

Operand Step::index(int input, AxisMap axes) {
  const Dims& sizes = shape(input);
  if (axes.empty()) axes = right_aligned(rank(input), rank(input));
  if (axes.size() != sizes.size()) unknown("takes a value of an unexpected rank");
  is_read_[input] = true;
  return {*inputs_[input], sizes, std::move(axes)};
}

Operand Step::data(int input, AxisMap axes) {
  Operand operand = index(input, std::move(axes));
  if (operand.flow.is_relative) unknown("computes with a size of the batch or with a row's number");
  return operand;
}

Dims Step::sizes(int input) {
  const Edge* edge = node_.input(input);
  const Dim count = product(shape(input));
  if (!inputs_[input]->parts.empty() || !count.is_number()) unknown("takes its sizes from the data");
  is_read_[input] = true;
  if (edge->ints) return *edge->ints;
  if (const std::optional<Ints> numbers = constant_ints(edge)) return {numbers->begin(), numbers->end()};
  if (inputs_[input]->is_relative || count.number() > 64) unknown("takes sizes that cannot be traced");
  return Dims(count.number(), Dim::unknown());
}

Ints Step::list(std::string_view attribute, int input) const {
  const std::optional<Ints> numbers = ints_argument(node_, attribute, input);
  if (!numbers && has(input)) unknown(fmt::format("has {} that only a run can tell", attribute));
  return numbers.value_or(Ints());
}

void Step::check_alignment(const std::vector<Operand>& operands) const {
  for (const Operand& owner : operands) {
    for (const Part& part : owner.flow.parts) {
      const int target = owner.axes[part.axis];
      if (target == kAcross) reads_across(part);
      for (const Operand& other : operands) {
        for (int axis = 0; axis < std::ssize(other.axes); ++axis) {
          if (other.axes[axis] != target || other.shape[axis] == 1) continue;
          if (other.shape[axis] != owner.shape[part.axis] ||
              !std::ranges::equal(other.flow.parts_on(axis), owner.flow.parts_on(part.axis), is_same_factor))
            unknown("joins the batch's rows or positions with another axis");
        }
      }
    }
  }
}

Flow Step::merge(const std::vector<Operand>& operands, const CombineFills& combine) const {
  check_alignment(operands);
  Flow result;
  for (const Operand& operand : operands) {
    for (Part part : operand.flow.parts) {
      part.axis = operand.axes[part.axis];
      const auto is_it = [&](const Part& known) { return known.axis == part.axis && is_same_factor(known, part); };
      if (std::ranges::any_of(result.parts, is_it)) continue;
      std::vector<Fill> fills;
      for (const Operand& other : operands) {
        const Part* own = own_part(other, part);
        fills.push_back(fill_of(other.flow, own));
        part.is_uniform &= own == nullptr || own->is_uniform;
      }
      if (part.role == Role::Length) part.padding = combine(fills);
      result.parts.push_back(part);
    }
  }
  std::ranges::stable_sort(result.parts, {}, &Part::axis);
  return result;
}

std::vector<Part> Step::repeated_along(int axis, Dim size) const {
  std::vector<Part> parts;
  Dim outer = 1;
  for (const Role role : {Role::Rows, Role::Length}) {
    const Dim factor = walk_.sizes.of(role);
    if (factor == 1 || !mentions(size, factor)) continue;
    parts.push_back({.axis = axis, .role = role, .outer = outer, .is_uniform = true});
    outer = outer * factor;
  }
  return parts;
}

void Step::rely_on(const Fill& mask) const {
  walk_.masks |= mask.sources;
  walk_.verdict.least_penalty = std::min(walk_.verdict.least_penalty, std::abs(mask.value));
  walk_.verdict.masks_differ_by_query |= mask.differs_by_query;
}

void Step::needs_length(int64_t least) const { walk_.verdict.shortest = std::max(walk_.verdict.shortest, least); }

void Step::set(Flow flow, int output) {
  if (node_.output(output) == nullptr) return;
  std::ranges::stable_sort(flow.parts, {}, &Part::axis);
  for (Part& part : flow.parts) {
    if (flow.everywhere) part = {part.axis, part.role, part.outer, Fill::exact(*flow.everywhere), true};
  }
  outputs_[output] = std::move(flow);
}

void Step::set_all(const Flow& flow) {
  for (int output = 0; output < std::ssize(outputs_); ++output) set(flow, output);
}

void Step::wrong(std::string_view what) const { throw Obstacle{&node_, std::string(what), true}; }
void Step::unknown(std::string_view what) const { throw Obstacle{&node_, std::string(what), false}; }

void Step::reads_across(const Part& part) const {
  if (part.role == Role::Length) unknown("reads along the length, where the padding may hold anything");
  if (part.is_uniform) unknown("reads along the rows");
  wrong("combines values of different rows");
}

void Step::check_against_shape(const Flow& flow, int output) const {
  if (flow.parts.empty() && node_.output(output)->rank() < 0) return;
  Dims rest = output_shape(output);
  for (const Part& part : flow.parts) {
    const std::optional<Dim> quotient =
        part.axis < rest.size() ? exact_quotient(rest[part.axis], walk_.sizes.of(part.role)) : std::nullopt;
    if (!quotient) unknown(part.role == Role::Rows ? "changes the number of rows" : "changes the length");
    rest[part.axis] = *quotient;
  }
  if (std::ranges::any_of(rest, [&](Dim size) { return walk_.sizes.vary(size); }))
    unknown("makes an axis whose size depends on the batch");
  if (std::ranges::count(flow.parts, Role::Rows, &Part::role) > 1) unknown("pairs each row with every other");
}

std::vector<Flow> Step::finish() {
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (!is_read_[input] && !inputs_[input]->is_shared()) unknown(fmt::format("takes input {} from the batch", input));
  }
  std::vector<Flow> flows(outputs_.size());
  for (int output = 0; output < std::ssize(flows); ++output) {
    if (node_.output(output) == nullptr) continue;
    if (std::optional<Flow>& flow = outputs_[output]) {
      if (!flow->obstacle) check_against_shape(*flow, output);
      flows[output] = std::move(*flow);
    } else {
      flows[output].obstacle = {&node_, fmt::format("has an output {} that may depend on the batch", output)};
    }
  }
  return flows;
}

}  // namespace whimbrel::batching
