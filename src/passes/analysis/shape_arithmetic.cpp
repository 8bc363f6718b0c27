#include "passes/analysis/shape_arithmetic.h"

#include <algorithm>
#include <numeric>

namespace whimbrel {
namespace {

bool is_index_type(ElementType type) { return type == ElementType::Int64 || type == ElementType::Int32; }

// The number of elements, for a tensor that can be traced.
std::optional<int64_t> traced_size(const Edge* edge) {
  if (edge == nullptr || !edge->facts.shape || !all_numbers(*edge->facts.shape)) return std::nullopt;
  if (!is_index_type(edge->facts.type) && edge->facts.type != ElementType::Bool) return std::nullopt;
  const int64_t size = product(*edge->facts.shape).number();
  return size <= kLongestShapeTensor ? std::optional(size) : std::nullopt;
}

// Elements that are not known are Dim::unknown().
std::optional<Dims> elements(const Edge* edge) {
  const std::optional<int64_t> size = traced_size(edge);
  if (!size) return std::nullopt;
  if (!edge->constant) return edge->ints ? *edge->ints : Dims(*size, Dim::unknown());
  Dims values;
  const Tensor& tensor = edge->constant->tensor();
  with_type<int64_t, int32_t, bool>(tensor.type(),
                                    [&]<class T>() { values.append(tensor.data<T>(), tensor.data<T>() + *size); });
  return values;
}

std::optional<Dims> sizes_read_by(const Node& node) {
  const std::optional<Dims>& shape = node.input(0)->facts.shape;
  if (!shape) return std::nullopt;
  if (node.op == "Size") return Dims{product(*shape)};
  const auto rank = static_cast<int64_t>(shape->size());
  const auto bound = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = bound(node.attribute<int64_t>("start", 0));
  return Dims(shape->begin() + start, shape->begin() + std::max(start, bound(node.attribute<int64_t>("end", rank))));
}

Dim compare(Dim a, Dim b) {
  if (a == b) return 1;
  const auto below = [](Dim low, Dim high) { return never_negative(high - low - 1); };
  return below(a, b) || below(b, a) ? Dim(0) : Dim::unknown();
}

std::optional<Dim> apply(const Node& node, const Dims& x) {
  if (node.op == "Add") return x[0] + x[1];
  if (node.op == "Sub") return x[0] - x[1];
  if (node.op == "Mul") return x[0] * x[1];
  if (node.op == "Div") return x[0] / x[1];
  if (node.op == "Neg") return x[0] * -1;
  if (node.op == "Equal") return compare(x[0], x[1]);
  if (node.op == "Not") return Dim(1) - x[0];
  if (node.op == "Where") return x[0].is_number() ? x[x[0] == 0 ? 2 : 1] : Dim::unknown();
  if (node.op != "Cast") return std::nullopt;
  return node.output()->facts.type == ElementType::Bool ? Dim(1) - compare(x[0], 0) : x[0];
}

std::optional<Dims> compute_elementwise(const Node& node, int64_t size) {
  std::vector<Dims> inputs;
  for (const Edge* edge : node.inputs()) {
    std::optional<Dims> values = elements(edge);
    if (!values || (values->size() != 1 && values->size() != size)) return std::nullopt;
    inputs.push_back(std::move(*values));
  }
  Dims results;
  for (int64_t i = 0; i < size; ++i) {
    Dims operands;
    for (const Dims& input : inputs) operands.push_back(input[input.size() == 1 ? 0 : i]);
    const std::optional<Dim> result = apply(node, operands);
    if (!result) return std::nullopt;
    // A run wraps what does not fit.
    const bool wraps = node.output()->facts.type == ElementType::Int32 && result->is_number() &&
                       result->number() != static_cast<int32_t>(result->number());
    results.push_back(wraps ? Dim::unknown() : *result);
  }
  return results;
}

// The operator itself moves the positions of the elements in a table, so its meaning is not written a second time.
void follow_movement(const Node& node, const Operator& op, const OperatorEntry& entry, Evaluator& evaluator) {
  Dims table;
  std::vector<Tensor> inputs;
  for (const Edge* edge : node.inputs()) {
    if (inputs.empty() || node.op == "Concat") {
      const std::optional<Dims> values = elements(edge);
      if (!values) return;
      const std::span positions =
          inputs.emplace_back(ElementType::Int64, to_shape(*edge->facts.shape)).values<int64_t>();
      std::iota(positions.begin(), positions.end(), static_cast<int64_t>(table.size()));
      table.append(values->begin(), values->end());
    } else if (edge == nullptr || edge->constant) {
      inputs.push_back(edge == nullptr ? Tensor() : edge->constant->tensor());
    } else {
      return;
    }
  }
  const std::vector<Tensor> results = evaluator.evaluate(node, op, entry, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (traced_size(node.output(i)) != results[i].size()) continue;
    node.output(i)->ints = std::make_unique<Dims>();
    for (const int64_t position : results[i].values<int64_t>()) node.output(i)->ints->push_back(table[position]);
  }
}

void trace(const Node& node, const Operator& op, const OperatorEntry& entry, Evaluator& evaluator) {
  const std::optional<int64_t> size = traced_size(node.output());
  if (!size) return;
  std::optional<Dims> values;
  if (node.op == "Shape" || node.op == "Size") {
    values = sizes_read_by(node);
  } else if (std::none_of(node.inputs().begin(), node.inputs().end(),
                          [](const Edge* edge) { return edge && edge->ints; })) {
    return;
  } else if (entry.is_view || node.op == "Identity" || node.op == "Gather" || node.op == "Slice" ||
             node.op == "Concat" || node.op == "Split" || node.op == "Expand" || node.op == "Transpose") {
    follow_movement(node, op, entry, evaluator);
  } else {
    values = compute_elementwise(node, *size);
  }
  if (values && values->size() == *size) node.output()->ints = std::make_unique<Dims>(std::move(*values));
}

}  // namespace

void trace_shape_arithmetic(const Node& node, const Operator& op, const OperatorEntry& entry, Evaluator& evaluator) {
  try {
    trace(node, op, entry, evaluator);
  } catch (const Error&) {
    // An overflow or a division by zero is for the run to wrap or report.
  }
}

std::optional<Tensor> known_ints(const Node& node) {
  const Edge* edge = node.output();
  if (node.outputs().size() != 1 || edge == nullptr || !edge->ints || !all_numbers(*edge->ints)) return std::nullopt;
  Tensor tensor(edge->facts.type, to_shape(*edge->facts.shape));
  with_type<int64_t, int32_t, bool>(tensor.type(), [&]<class T>() {
    std::transform(edge->ints->begin(), edge->ints->end(), tensor.data<T>(),
                   [](Dim dim) { return static_cast<T>(dim.number()); });
  });
  return tensor;
}

}  // namespace whimbrel
