// Operators that take elements by their indices.
#include <algorithm>

#include "passes/batching/step.h"

namespace whimbrel::batching {
namespace {

// The part of the indices along which a position counts up.
Part& position_part(const Step& step, Flow& indices) {
  const auto counts = [](const Part& part) { return part.role == Role::Length && !part.is_uniform; };
  if (std::ranges::count_if(indices.parts, counts) != 1) step.unknown("picks positions that it cannot tell apart");
  return *std::ranges::find_if(indices.parts, counts);
}

// Checks that the indices into one axis of the data stay within the request's own rows and real positions. Where each
// position picks itself, the part of `indices` that counts them gets the data's padding.
void index_into(Step& step, Operand& data, int axis, std::optional<Coordinate> coordinate, Flow& indices) {
  const BatchSizes& batch = step.walk().sizes;
  std::vector<Part> parts = data.take(axis);
  const bool is_uniform = std::ranges::all_of(parts, &Part::is_uniform);
  const std::optional<double> constant = indices.everywhere;
  if (!coordinate && constant >= 0 && constant < 0x1p31) coordinate = {.bound = static_cast<int64_t>(*constant) + 1};

  // Rows may have been flattened together with what follows them.
  Dim extent = data.shape[axis];
  Dim per_row = 0;
  if (!parts.empty() && parts[0].role == Role::Rows && parts[0].outer == 1) {
    if (constant && !is_uniform) step.wrong("picks a row by its number");
    per_row = extent = extent / batch.rows;
    parts.erase(parts.begin());
  }
  if (coordinate.value_or(Coordinate()).per_row != per_row) step.unknown("picks rows by their numbers");
  if (parts.empty()) {
    if (per_row != 0 && !(coordinate && never_negative(extent - coordinate->bound)))
      step.unknown("may pick from another row");
    return;
  }

  if (parts.size() > 1 || extent != batch.of(Role::Length)) step.unknown("picks from rows and positions together");
  const bool is_from_end = constant.value_or(0) < 0;
  if (is_from_end && step.walk().pads_left && constant > -0x1p31)
    return step.needs_length(static_cast<int64_t>(-*constant));
  if (is_from_end && !is_uniform) step.wrong("takes a position from the end, which is padding");
  if (coordinate && coordinate->is_position) {
    position_part(step, indices).padding = parts[0].padding;
    return;
  }
  if (!coordinate || !coordinate->bound.is_number() || step.walk().pads_left)
    step.unknown("may pick a padded position");
  step.needs_length(coordinate->bound.number());
}

// The result has `before` axes of the data, then those of the indices, then the data's from `after` on.
void gather_along(Step& step, int before, int after, bool has_tuples) {
  const int index_rank = step.rank(1) - (has_tuples ? 1 : 0);
  const int first_index_axis = has_tuples ? 0 : before;
  Operand data = step.data(0);
  for (int axis = after; axis < step.rank(0); ++axis) data.axes[axis] = axis - after + first_index_axis + index_rank;
  Operand indices = step.index(1, right_aligned(step.rank(1), first_index_axis + step.rank(1)));
  if (has_tuples && !indices.take(index_rank).empty()) step.unknown("takes its indices along the batch");

  const auto& coordinates = indices.flow.coordinates;
  if (indices.flow.is_relative && coordinates.size() != after - before) step.unknown("picks rows by their numbers");
  for (Part& part : indices.flow.parts) part.padding = {};
  for (int axis = before; axis < after; ++axis) {
    const bool is_counted = coordinates.size() == after - before;
    index_into(step, data, axis, is_counted ? coordinates[axis - before] : std::nullopt, indices.flow);
  }
  data.flow.everywhere = indices.flow.everywhere = std::nullopt;
  // A length axis belongs either to the data or to the indices, and only that operand's padding matters along it.
  step.set(step.merge({data, indices}, [](std::span<const Fill> fills) {
    return fills[fills[0].kind == Fill::Kind::Ordinary ? 1 : 0];
  }));
}

void gather(Step& step) {
  const int axis = step.axis_attribute(0);
  gather_along(step, axis, axis + 1, false);
}

void gather_quantized(Step& step) {
  const int axis = step.axis(step.node().attribute<int64_t>("gather_axis", 0), step.rank(0));
  gather_along(step, axis, axis + 1, false);
}

void gather_tuples(Step& step) {
  const int64_t batch_axes = step.node().attribute<int64_t>("batch_dims", 0);
  const Dim width = step.rank(1) > 0 ? step.shape(1).back() : Dim::unknown();
  if (!width.is_number() || batch_axes < 0 || batch_axes + width.number() > step.rank(0))
    step.unknown("has indices whose width only a run can tell");
  gather_along(step, static_cast<int>(batch_axes), static_cast<int>(batch_axes + width.number()), true);
}

// Indices, and updates if there are any, run along the data's other axes.
void by_elements(Step& step) {
  const int axis = step.axis_attribute(0);
  Operand data = step.data(0);
  if (!data.take(axis).empty()) step.unknown("picks along the batch's rows or positions");
  std::vector<Operand> operands{data, step.data(1)};
  if (step.has(2)) {
    operands.push_back(step.data(2));
    for (Operand& operand : operands) operand.axes[axis] = kAcross;
  }
  step.set(step.merge(operands));
}

void one_hot(Step& step) {
  const int added = step.axis(step.node().attribute<int64_t>("axis", -1), step.output_rank());
  Operand indices = step.data(0);
  for (int& axis : indices.axes) axis += axis >= added ? 1 : 0;
  step.set(step.merge({indices}));
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  rules.insert({{"Gather", gather},
                {"com.microsoft.GatherBlockQuantized", gather_quantized},
                {"GatherND", gather_tuples},
                {"GatherElements", by_elements},
                {"ScatterElements", by_elements},
                {"Scatter", by_elements},
                {"OneHot", one_hot},
                {"ai.onnx.ml.OneHotEncoder", one_hot}});
}

}  // namespace whimbrel::batching
