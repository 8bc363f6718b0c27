// What element-wise operators make of padding, of constants, and of indices that are made by counting.
#include <algorithm>
#include <cmath>

#include "cpu/convert/convert.h"
#include "passes/batching/step.h"

namespace whimbrel::batching {
namespace {

using Kind = Fill::Kind;

Fill with_provenance_of(Fill result, std::span<const Fill> fills) {
  for (const Fill& fill : fills) {
    if (fill.kind != Kind::Exact && fill.kind != Kind::Masked) continue;
    result.sources |= fill.sources;
    result.differs_by_query |= fill.differs_by_query;
  }
  return result;
}

// Finds the padding's new value by running the node's operator on it.
Fill evaluate(const Step& step, std::span<const Fill> fills) {
  const Node& node = step.node();
  std::vector<Tensor> inputs;
  auto fill = fills.begin();
  for (const Edge* edge : node.inputs()) {
    Tensor& input = inputs.emplace_back();
    if (edge == nullptr) continue;
    const ElementType type = edge->facts.type;
    if (type == ElementType::Undefined || !number_in(Tensor(type, {}))) return {};
    input = Tensor(type, {});
    cpu::convert_serially(&(fill++)->value, ElementType::Float64, input.raw_data(), type, 1);
  }
  const OperatorEntry& entry = *step.walk().operators.find(node);
  const std::vector<Tensor> results = step.walk().evaluator.evaluate(node, *make_operator(entry, node), entry, inputs);
  const std::optional<double> number = results.empty() ? std::nullopt : number_in(results[0]);
  return number ? Fill::exact(*number) : Fill{Kind::Wild};
}

Fill masked_if_low(double value) {
  const Fill fill{Kind::Masked, value};
  return fill.is_masked() ? fill : Fill{std::isfinite(value) ? Kind::Ordinary : Kind::Wild};
}

Fill select(std::span<const Fill> fills) {
  if (fills[0].kind != Kind::Exact) {
    if (fills[1].is_masked() && fills[2].is_masked()) return masked_if_low(std::max(fills[1].value, fills[2].value));
    // A padded query is masked as the real ones are, so it keeps some key.
    if (fills[1].is_masked() || fills[2].is_masked()) return mixed_fill(fills.subspan(fills[1].is_masked() ? 2 : 1, 1));
    return same_fill(fills.subspan(1));
  }
  const Fill& chosen = fills[fills[0].is(0) ? 2 : 1];
  return chosen.is_masked() ? chosen.as(Kind::Masked, chosen.value) : chosen;
}

// Classifies the result's padding when the value of some operand's padding is not known exactly.
Fill estimate(const Node& node, std::span<const Fill> fills) {
  const std::string& op = node.op;
  const auto any = [&](auto predicate) { return std::ranges::any_of(fills, predicate); };
  if (op == "Where") return select(fills);
  if (op == "And" && any([](const Fill& fill) { return fill.is(0); })) return Fill::exact(0);
  if (op == "Or" && any([](const Fill& fill) { return fill.is(1); })) return Fill::exact(1);
  if (op == "IsNaN" && fills[0].kind == Kind::Masked) return Fill::exact(0);
  if (node.output()->facts.type == ElementType::Bool) return {};
  if (any([](const Fill& fill) { return fill.kind == Kind::Wild; })) return {Kind::Wild};

  const Fill& a = fills.front();
  const Fill& b = fills.back();
  if (op == "Add" || op == "Sum") {
    double sum = 0;
    for (const Fill& fill : fills) sum += fill.value;
    return masked_if_low(sum);
  }
  if (op == "Sub") return masked_if_low(a.value - b.value);
  const bool scales = a.kind != Kind::Ordinary && b.kind != Kind::Ordinary && !a.is(0) && !b.is(0);
  if (op == "Mul") return scales ? masked_if_low(a.value * b.value) : product_fill(fills);
  if (op == "Div") {
    if (b.is(0)) return {Kind::Wild};
    return scales ? masked_if_low(a.value / b.value) : a.is(0) ? a : mixed_fill(fills.first(1));
  }
  if (op == "Max" && fills.size() == 2 && a.is_masked() && b.is_masked())
    return masked_if_low(std::max(a.value, b.value));
  if (op == "Min" && fills.size() == 2) return masked_if_low(std::min(a.value, b.value));
  if (op == "Exp" && a.is_masked()) return Fill::exact(0);
  if (op == "Cast" && a.is_masked() && !is_integer(node.output()->facts.type)) return a;
  return mixed_fill(fills);
}

Fill combine(const Step& step, std::span<const Fill> fills) {
  const bool is_exact = std::ranges::all_of(fills, [](const Fill& fill) { return fill.kind == Kind::Exact; });
  return with_provenance_of(is_exact ? evaluate(step, fills) : estimate(step.node(), fills), fills);
}

std::optional<Coordinate> coordinate_of(const Operand& operand) {
  if (operand.flow.coordinates.size() == 1) return operand.flow.coordinates[0];
  return operand.flow.everywhere == 0 ? std::optional(Coordinate()) : std::nullopt;
}

// A single size, such as the length, by which a row's number is multiplied.
std::optional<Dim> factor_in(const Edge* edge, const Operand& operand) {
  if (edge->ints && edge->ints->size() == 1 && never_negative(edge->ints->front())) return edge->ints->front();
  const double number = operand.flow.everywhere.value_or(-1);
  return number >= 0 && number < 0x1p31 ? std::optional<Dim>(static_cast<int64_t>(number)) : std::nullopt;
}

std::optional<Coordinate> count_on(const Node& node, const std::vector<Operand>& operands) {
  const ElementType type = node.output()->facts.type;
  if (type != ElementType::Int64 && type != ElementType::Int32) return std::nullopt;
  if (node.op == "Cast") return coordinate_of(operands[0]);
  if (operands.size() != 2) return std::nullopt;
  for (const int side : {0, 1}) {
    const std::optional<Coordinate> rows = coordinate_of(operands[side]);
    if (!rows || rows->bound != 1) continue;
    if (std::optional<Coordinate> other = coordinate_of(operands[1 - side]); other && node.op == "Add") {
      other->per_row = other->per_row + rows->per_row;
      return other;
    }
    if (const auto factor = factor_in(node.input(1 - side), operands[1 - side]); factor && node.op == "Mul")
      return Coordinate{rows->per_row * *factor};
  }
  return std::nullopt;
}

// Exporters ask whether positions are negative.
std::optional<double> compare_with_zero(const Node& node, const std::vector<Operand>& operands) {
  if (operands.size() != 2 || !coordinate_of(operands[0]) || operands[1].flow.everywhere != 0) return std::nullopt;
  if (node.op == "GreaterOrEqual") return 1;
  return node.op == "Less" ? std::optional(0.0) : std::nullopt;
}

}  // namespace

void elementwise_rule(Step& step) {
  const Node& node = step.node();
  std::vector<Operand> operands;
  std::vector<Fill> constants;
  for (int input = 0; input < node.explicit_inputs(); ++input) {
    if (!step.has(input)) continue;
    const Flow& flow =
        operands.emplace_back(step.index(input, right_aligned(step.rank(input), step.output_rank()))).flow;
    constants.push_back(flow.everywhere ? Fill::exact(*flow.everywhere) : Fill());
  }
  Flow result = step.merge(operands, [&](std::span<const Fill> fills) { return combine(step, fills); });
  if (const std::optional<Coordinate> coordinate = count_on(node, operands)) {
    result.coordinates = {coordinate};
    result.is_relative = coordinate->per_row != 0;
  } else if (const std::optional<double> truth = compare_with_zero(node, operands)) {
    result.everywhere = truth;
  } else if (std::ranges::any_of(operands, [](const Operand& operand) { return operand.flow.is_relative; })) {
    step.unknown("computes with a size of the batch or with a row's number");
  } else if (std::ranges::all_of(constants, [](const Fill& fill) { return fill.kind == Kind::Exact; })) {
    if (const Fill fill = evaluate(step, constants); fill.kind == Kind::Exact) result.everywhere = fill.value;
  }
  if (node.op == "Cast") result.counted = operands[0].flow.counted;
  step.set(std::move(result));
}

}  // namespace whimbrel::batching
