// Operators that reshape, repeat, cut and join.
#include <algorithm>

#include "passes/analysis/edges.h"
#include "passes/batching/step.h"

namespace whimbrel::batching {
namespace {

// The operand's elements along other axes.
Flow moved(const Step& step, const Operand& operand) {
  Flow flow = operand.flow;
  for (Part& part : flow.parts) {
    if (operand.axes[part.axis] == kAcross) step.unknown("rearranges the batch's rows or positions");
    part.axis = operand.axes[part.axis];
  }
  if (flow.coordinates.size() > 1) flow.coordinates.clear();
  return flow;
}

void identity(Step& step) { step.set(step.index(0).flow); }

void dropout(Step& step) {
  if (step.has(2) && step.data(2).flow.everywhere != 0) step.unknown("may draw random numbers");
  step.set(step.data(0).flow);
}

void cast_like(Step& step) {
  step.index(1);
  const auto convert = [](std::span<const Fill> fills) {
    return fills[0].is(0) || fills[0].is(1) ? fills[0] : mixed_fill(fills);
  };
  step.set(step.merge({step.data(0)}, convert));
}

void transpose(Step& step) {
  const std::optional<Ints> order = permutation_of(step.node());
  if (!order) step.unknown("has no valid order of axes");
  AxisMap axes(order->size());
  for (int axis = 0; axis < std::ssize(axes); ++axis) axes[(*order)[axis]] = axis;
  step.set(moved(step, step.index(0, axes)));
}

// A part stays whole if the new axes do not cut through it. The elements before it tell where it lies.
void reshape(Step& step) {
  if (step.has(1)) step.sizes(1);
  const Operand operand = step.index(0);
  Flow flow = moved(step, operand);
  const Dims& to = step.output_shape();
  for (Part& part : flow.parts) {
    Dim outer = product(operand.shape.begin(), operand.shape.begin() + part.axis) * part.outer;
    const Dim size = step.walk().sizes.of(part.role);
    for (part.axis = 0; part.axis < to.size() && !exact_quotient(to[part.axis], outer * size); ++part.axis) {
      outer = exact_quotient(outer, to[part.axis]).value_or(Dim::unknown());
    }
    if (part.axis == to.size()) step.unknown("reshapes across the batch's rows or positions");
    part.outer = outer;
  }
  step.set(std::move(flow));
}

void add_repeats(const Step& step, Flow& flow, int axis, Dim count) {
  for (Part part : step.repeated_along(axis, count)) flow.parts.push_back(part);
}

void expand(Step& step) {
  const Dims target = step.sizes(1);
  const Dims& result = step.output_shape();
  const Operand operand = step.index(0, right_aligned(step.rank(0), step.output_rank()));
  Flow flow = moved(step, operand);
  for (size_t i = 0; i < target.size(); ++i) {
    const auto axis = static_cast<int>(result.size() - target.size() + i);
    if (!step.walk().sizes.vary(target[i])) continue;
    if (result[axis] != target[i]) step.unknown("joins the batch's rows or positions with another axis");
    if (flow.parts_on(axis).empty()) add_repeats(step, flow, axis, target[i]);
  }
  step.set(std::move(flow));
}

void tile(Step& step) {
  const Dims repeats = step.sizes(1);
  Flow flow{.parts = step.data(0).flow.parts};
  for (int axis = 0; axis < repeats.size(); ++axis) {
    if (!step.walk().sizes.vary(repeats[axis])) {
      for (Part& part : flow.parts) part.outer = part.axis == axis ? part.outer * repeats[axis] : part.outer;
    } else if (flow.parts_on(axis).empty()) {
      add_repeats(step, flow, axis, repeats[axis]);
    } else {
      step.unknown("repeats the batch by one of its own sizes");
    }
  }
  step.set(std::move(flow));
}

void constant_of_shape(Step& step) {
  const Dims sizes = step.sizes(0);
  const auto* value = step.node().attribute<ConstantPtr>("value");
  Flow flow{.everywhere = value != nullptr ? number_in((*value)->tensor()) : 0};
  for (int axis = 0; axis < sizes.size(); ++axis) add_repeats(step, flow, axis, sizes[axis]);
  step.set(std::move(flow));
}

void range(Step& step) {
  const BatchSizes& batch = step.walk().sizes;
  const Dim start = step.sizes(0).front();
  const Dim stride = step.sizes(2).front();
  const Dim count = step.output_shape().front();
  const bool is_length = batch.length && count == *batch.length;
  const bool follows = count == batch.rows || is_length;
  if (batch.vary(start) || batch.vary(stride) || (batch.vary(step.sizes(1).front()) && !follows))
    step.unknown("counts with a size of the batch");
  Flow flow{.is_relative = count == batch.rows};
  if (follows) flow.parts = {{.role = is_length ? Role::Length : Role::Rows}};
  if (start == 0 && stride == 1)
    flow.coordinates = {flow.is_relative ? Coordinate{.per_row = 1} : Coordinate{0, count, is_length}};
  step.set(std::move(flow));
}

// An operand whose elements move along one axis only.
Operand beside(const Step& step, Operand operand, int axis) {
  if (!operand.take(axis).empty()) step.unknown("cuts or joins along the batch's rows or positions");
  return operand;
}

void concat(Step& step) {
  const int axis = step.axis_attribute(1);
  std::vector<Operand> operands;
  for (int input = 0; input < step.node().explicit_inputs(); ++input)
    operands.push_back(beside(step, step.index(input), axis));
  Flow flow = step.merge(operands, same_fill);
  const bool makes_tuples = axis == step.rank(0) - 1 && std::ranges::all_of(operands, [](const Operand& operand) {
                              return operand.shape.back() == 1;
                            });
  for (const Operand& operand : operands) {
    const auto& own = operand.flow.coordinates;
    if (operand.flow.is_relative && (!makes_tuples || own.size() != 1 || !own[0]))
      step.unknown("computes with a size of the batch or with a row's number");
    flow.is_relative |= operand.flow.is_relative;
    if (makes_tuples) flow.coordinates.push_back(own.size() == 1 ? own[0] : std::nullopt);
  }
  step.set(std::move(flow));
}

void split(Step& step) { step.set_all({.parts = beside(step, step.data(0), step.axis_attribute(0)).flow.parts}); }

void pad(Step& step) {
  const Node& node = step.node();
  const Ints fixed = node.attribute(node.opset < 2 ? "paddings" : "pads", Ints());
  const Dims pads = step.has(1) ? step.sizes(1) : Dims(fixed.begin(), fixed.end());
  const Ints axes = step.list("axes", 3);
  if (std::ranges::any_of(pads, [&](Dim size) { return step.walk().sizes.vary(size); }))
    step.unknown("pads by a size of the batch");
  Operand operand = step.data(0);
  const size_t count = pads.size() / 2;
  for (size_t i = 0; i < count; ++i) {
    const int axis = step.axis(i < axes.size() ? axes[i] : static_cast<int64_t>(i), step.rank(0));
    if (pads[i] != 0 || pads[count + i] != 0) operand = beside(step, std::move(operand), axis);
  }
  step.set(step.merge({operand}));
}

void slice_parts(Step& step, Operand& operand, int axis, Dim start, Dim end, Dim stride) {
  const Dim size = operand.shape[axis];
  const bool to_the_end = end == size || (end.is_number() && end.number() >= INT32_MAX);
  if (start == 0 && stride == 1 && to_the_end) return;
  const Part part = operand.take(axis).front();
  const bool is_whole_axis = size == step.walk().sizes.of(part.role);
  if (step.walk().pads_left) {
    const bool takes_last = start.is_number() && start.number() < 0 && start.number() > INT32_MIN && to_the_end;
    if (part.role == Role::Length && is_whole_axis && takes_last && stride == 1)
      return step.needs_length(-start.number());
  } else if (is_whole_axis && start.is_number() && end.is_number() && stride == 1) {
    if (part.role == Role::Length && start.number() >= 0 && end.number() >= 0 && !to_the_end)
      return step.needs_length(end.number());
    if (part.role == Role::Length && start.number() < 0 && !part.is_uniform)
      step.wrong("takes the last positions, which are padding");
  }
  step.unknown("cuts along the batch's rows or positions");
}

void slice(Step& step) {
  const BatchSizes& batch = step.walk().sizes;
  const auto bounds = [&](std::string_view attribute, int input) {
    const Ints fixed = step.node().attribute(attribute, Ints());
    return step.has(input) ? step.sizes(input) : Dims(fixed.begin(), fixed.end());
  };
  const Dims starts = bounds("starts", 1);
  const Dims ends = bounds("ends", 2);
  const Ints axes = step.list("axes", 3);
  const Ints strides = step.list("steps", 4);
  Operand operand = step.data(0);
  std::vector<Part> added;
  for (size_t i = 0; i < std::min(starts.size(), ends.size()); ++i) {
    const int axis = step.axis(i < axes.size() ? axes[i] : static_cast<int64_t>(i), step.rank(0));
    if (!operand.flow.parts_on(axis).empty()) {
      slice_parts(step, operand, axis, starts[i], ends[i], i < strides.size() ? strides[i] : 1);
    } else if (batch.length && starts[i] == 0 && ends[i] == *batch.length) {
      // The start of a table of positions.
      added.push_back({.axis = axis, .role = Role::Length});
    } else if (batch.vary(starts[i]) || batch.vary(ends[i])) {
      step.unknown("cuts by a size of the batch");
    }
  }
  Flow flow{.parts = operand.flow.parts, .everywhere = operand.flow.everywhere};
  flow.parts.insert(flow.parts.end(), added.begin(), added.end());
  step.set(std::move(flow));
}

// An axis is left as it is if its size is, which the shape tells.
void resize(Step& step) {
  const Node& node = step.node();
  if (node.attribute("coordinate_transformation_mode", std::string()) == "tf_crop_and_resize" ||
      node.attribute("keep_aspect_ratio_policy", std::string("stretch")) != "stretch")
    step.unknown("may move any axis");
  if (step.has(3)) step.sizes(3);
  Operand operand = step.data(0);
  for (int axis = 0; axis < step.rank(0); ++axis) {
    if (operand.shape[axis] != step.output_shape()[axis]) operand = beside(step, std::move(operand), axis);
  }
  step.set(step.merge({operand}));
}

void triangle(Step& step) {
  const Operand operand = step.data(0);
  Flow flow = step.merge({operand});
  for (Part& part : flow.parts) {
    if (part.axis < step.rank(0) - 2) continue;
    if (operand.shape[part.axis] != step.walk().sizes.of(Role::Length))
      step.unknown("computes with a size of the batch or with a row's number");
    part.is_uniform = false;
  }
  step.set(std::move(flow));
}

}  // namespace

void add_movement_rules(Rules& rules) {
  rules.insert({{"Identity", identity},
                {"Dropout", dropout},
                {"CastLike", cast_like},
                {"Transpose", transpose},
                {"Expand", expand},
                {"Tile", tile},
                {"ConstantOfShape", constant_of_shape},
                {"Range", range},
                {"Concat", concat},
                {"Split", split},
                {"Pad", pad},
                {"Slice", slice},
                {"Resize", resize},
                {"Upsample", resize},
                {"Trilu", triangle}});
  for (const char* op : {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}) rules.emplace(op, reshape);
}

}  // namespace whimbrel::batching
