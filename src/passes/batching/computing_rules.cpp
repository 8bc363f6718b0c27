// Products, reductions, normalizations, and other operators that combine elements along some axes.
#include <algorithm>
#include <cmath>

#include "model/onnx/outline.h"
#include "ops/linear/einsum_equation.h"
#include "ops/quant/block_matmul.h"
#include "ops/quant/integer_node.h"
#include "passes/batching/step.h"

namespace whimbrel::batching {
namespace {

using Kind = Fill::Kind;

// Input 0, whose axes from `first` up to before `last` the operator works across.
Operand across(Step& step, int first, int last) {
  Operand operand = step.data(0);
  for (int axis = std::max(first, 0); axis < std::min(last, step.rank(0)); ++axis) operand.axes[axis] = kAcross;
  return operand;
}

void each_element(Step& step) { step.set_all(step.merge({step.data(0)})); }
void along_last_axis(Step& step) { step.set_all(step.merge({across(step, step.rank(0) - 1, step.rank(0))})); }
// The indices that a MaxPool may also give count through the whole batch.
void within_rows(Step& step) { step.set(step.merge({across(step, 1, step.rank(0))})); }
void within_channels(Step& step) { step.set(step.merge({across(step, 2, step.rank(0))})); }
void across_channels(Step& step) { step.set(step.merge({across(step, 1, 2)})); }

void along_axis(Step& step) {
  const int axis = step.axis_attribute(-1);
  step.set_all(step.merge({across(step, axis, axis + 1)}));
}

void on_features(Step& step) {
  if (step.rank(0) != 2) step.unknown("takes its whole input as one row of features");
  along_last_axis(step);
}

void sample_grid(Step& step) {
  Operand grid = step.data(1, AxisMap(step.rank(1), kAcross));
  if (!grid.axes.empty()) grid.axes[0] = 0;
  step.set(step.merge({across(step, 1, step.rank(0)), grid}));
}

void fourier_transform(Step& step) {
  const Ints given = step.list("axes", 2);
  const int64_t fallback = step.node().attribute<int64_t>("axis", step.node().opset < 20 ? 1 : -2);
  const int axis = step.axis(given.empty() ? fallback : given[0], step.rank(0));
  Operand signal = across(step, axis, axis + 1);
  signal.axes.back() = kAcross;
  step.set(step.merge({signal}));
}

void layer_normalization(Step& step) {
  std::vector<Operand> operands{across(step, step.axis_attribute(-1), step.rank(0))};
  for (const int input : {1, 2}) {
    if (step.has(input)) operands.push_back(step.broadcast(input));
  }
  Flow flow = step.merge(operands);
  for (const Part& part : flow.parts) {
    if (part.axis >= step.axis_attribute(-1)) step.reads_across(part);
  }
  step.set_all(flow);
}

void batch_normalization(Step& step) {
  const Node& node = step.node();
  if (node.attribute<int64_t>("training_mode", 0) != 0 || node.outputs().size() > 1 || node.opset < 7)
    step.unknown("may take its statistics from the batch");
  across_channels(step);
}

void mean_variance_normalization(Step& step) {
  Operand operand = step.data(0);
  for (const int64_t axis : step.node().attribute("axes", Ints{0, 2, 3}))
    operand.axes[step.axis(axis, step.rank(0))] = kAcross;
  step.set(step.merge({operand}));
}

// Axes from `rank` on are summed. Padding adds nothing to a sum if one factor is 0 there.
void contract(Step& step, const std::vector<Operand>& factors, const std::vector<Operand>& addends = {}) {
  const int rank = step.output_rank();
  Operand result{step.merge(factors, product_fill), step.output_shape(), right_aligned(rank, rank)};
  if (std::ranges::count(result.flow.parts, Role::Rows, &Part::role) > 1) step.wrong("pairs each row with every other");
  for (const Part& part : result.flow.parts) {
    if (part.axis >= rank && (part.role == Role::Rows || !part.padding.is(0))) step.reads_across(part);
  }
  std::erase_if(result.flow.parts, [&](const Part& part) { return part.axis >= rank; });
  if (addends.empty()) return step.set(std::move(result.flow));
  std::vector<Operand> terms = addends;
  terms.push_back(std::move(result));
  step.set(step.merge(terms));
}

std::vector<Operand> matrix_factors(Step& step) {
  const int rank = step.output_rank();
  const int matrices = (step.rank(0) > 1 ? 1 : 0) + (step.rank(1) > 1 ? 1 : 0);
  std::vector<Operand> factors;
  for (const int input : {0, 1}) {
    AxisMap axes = right_aligned(std::max(step.rank(input) - 2, 0), rank - matrices);
    if (input == 0 && step.rank(0) > 1) axes.push_back(rank - matrices);
    axes.push_back(rank);
    if (input == 1 && step.rank(1) > 1) axes.push_back(rank - 1);
    factors.push_back(step.data(input, axes));
  }
  return factors;
}

void matrix_product(Step& step) { contract(step, matrix_factors(step)); }

// A quantized 0 is not a real 0 unless the zero point is, so zero padding proves nothing here.
void integer_product(Step& step) {
  std::vector<Operand> factors = matrix_factors(step);
  for (Operand& factor : factors) {
    for (Part& part : factor.flow.parts) part.padding = {};
    factor.flow.everywhere.reset();
  }
  std::vector<Operand> parameters;
  for (const int input : {IntegerNode::kXScale, IntegerNode::kXZero}) {
    if (step.has(input) && step.rank(input) == step.output_rank()) parameters.push_back(step.broadcast(input));
  }
  contract(step, factors, parameters);
}

void general_product(Step& step) {
  const auto is_set = [&](std::string_view name) { return step.node().attribute<int64_t>(name, 0) != 0; };
  contract(step,
           {step.data(0, is_set("transA") ? AxisMap{2, 0} : AxisMap{0, 2}),
            step.data(1, is_set("transB") ? AxisMap{1, 2} : AxisMap{2, 1})},
           step.has(2) ? std::vector{step.broadcast(2)} : std::vector<Operand>());
}

void einsum(Step& step) {
  const int count = step.node().explicit_inputs();
  Shape ranks;
  for (int input = 0; input < count; ++input) ranks.push_back(step.rank(input));
  const EinsumTerms terms = EinsumEquation(step.node().attribute("equation", std::string()), count).terms(ranks);
  std::string labels = terms.output;
  std::vector<Operand> factors;
  for (int input = 0; input < count; ++input) {
    AxisMap axes;
    for (const char label : terms.inputs[input]) {
      if (labels.find(label) == std::string::npos) labels += label;
      axes.push_back(static_cast<int>(labels.find(label)));
    }
    factors.push_back(step.data(input, axes));
  }
  contract(step, factors);
}

void softmax(Step& step) {
  const Node& node = step.node();
  const int first = step.axis_attribute(node.opset < 13 ? 1 : -1);
  Operand scores = step.data(0);
  std::vector<Part> keys;
  for (int axis = first; axis < (node.opset < 13 ? step.rank(0) : first + 1); ++axis) {
    for (Part part : scores.take(axis)) {
      if (part.role == Role::Length && part.padding.kind == Kind::Exact && part.padding.value > -100)
        step.wrong("gives weight to the padding, which no mask hides");
      if (part.role == Role::Rows || !part.padding.is_masked()) step.reads_across(part);
      step.rely_on(part.padding);
      part.padding = node.op == "LogSoftmax" ? part.padding.as(Kind::Masked, part.padding.value) : Fill::exact(0);
      part.is_uniform = false;
      keys.push_back(part);
    }
  }
  Flow flow = step.merge({scores}, [](std::span<const Fill> fills) {
    return fills[0].is_masked() && !fills[0].is_finite() ? Fill::exact(NAN) : mixed_fill(fills);
  });
  flow.parts.insert(flow.parts.end(), keys.begin(), keys.end());
  step.set(std::move(flow));
}

void reduce_padding(Step& step, const Fill& padding) {
  const std::string& op = step.node().op;
  if (op == "ReduceMean") step.wrong("divides by the padded length");
  if (op == "ReduceMax" || op == "ArgMax" || op == "ReduceLogSumExp") {
    if (padding.is_masked()) return step.rely_on(padding);
  } else if (op == "ReduceMin" || op == "ArgMin") {
    if (padding.kind == Kind::Exact && padding.as(Kind::Exact, -padding.value).is_masked())
      return step.rely_on(padding);
  } else if (padding.kind == Kind::Exact) {
    if (padding.is(op == "ReduceProd" ? 1 : 0)) return;
    step.wrong("counts the padding in");
  }
  step.reads_across({.role = Role::Length});
}

void reduce(Step& step) {
  const Node& node = step.node();
  const int rank = step.rank(0);
  const Ints listed = node.op.starts_with("Arg") ? Ints{node.attribute<int64_t>("axis", 0)} : step.list("axes", 1);
  std::vector<bool> is_reduced(rank, listed.empty() && node.attribute<int64_t>("noop_with_empty_axes", 0) == 0);
  for (const int64_t axis : listed) is_reduced[step.axis(axis, rank)] = true;

  Operand operand = step.data(0);
  std::optional<Fill> counted;
  for (int axis = 0, next = 0; axis < rank; ++axis) {
    operand.axes[axis] = next;
    next += !is_reduced[axis] || node.attribute<int64_t>("keepdims", 1) != 0 ? 1 : 0;
    for (const Part& part : is_reduced[axis] ? operand.take(axis) : std::vector<Part>()) {
      // An index into a merged axis counts the padding too.
      if (part.role == Role::Rows || (node.op.starts_with("Arg") && part.outer != 1)) step.reads_across(part);
      reduce_padding(step, part.padding);
      if (node.op == "ReduceSum" && rank == 2 && part.padding.sources.any()) counted = part.padding;
    }
  }
  Flow flow = step.merge({operand}, [&](std::span<const Fill> fills) {
    if (!fills[0].is(0)) return mixed_fill(fills);
    return node.op == "ReduceLogSum"                               ? Fill{Kind::Wild}
           : node.op.starts_with("ReduceLog") || node.op[0] == 'A' ? Fill()
                                                                   : fills[0];
  });
  flow.counted = counted;
  step.set(std::move(flow));
}

// A scan that meets the padding last has finished with the real positions by then.
void scan(Step& step) {
  const Ints given = step.list("axis", 1);
  const int axis = step.axis(given.empty() ? step.node().attribute<int64_t>("axis", 0) : given[0], step.rank(0));
  const Operand operand = step.data(0);
  const bool starts_in_padding = (step.node().attribute<int64_t>("reverse", 0) != 0) != step.walk().pads_left;
  for (const Part& part : operand.flow.parts_on(axis)) {
    if (part.role == Role::Rows || part.outer != 1 ||
        (starts_in_padding && !(step.node().op == "CumSum" && part.padding.is(0))))
      step.reads_across(part);
  }
  Flow flow = step.merge({operand});
  for (Part& part : flow.parts) part.is_uniform &= part.axis != axis;
  step.set(std::move(flow));
}

// A window may reach past the end of the real positions only if it finds the zeros there that it would alone.
void convolution(Step& step) {
  const Node& node = step.node();
  Operand image = step.data(0);
  const int rank = step.rank(0);
  const Ints pads = node.attribute("pads", Ints());
  const Ints strides = node.attribute("strides", Ints());
  const bool is_same = node.attribute("auto_pad", std::string()).starts_with("SAME");
  for (int axis = 1; axis < rank; ++axis) {
    const std::vector<Part> parts = image.flow.parts_on(axis);
    const bool is_length = axis >= 2 && step.rank(1) == rank && parts.size() == 1 && parts[0].role == Role::Length &&
                           image.shape[axis] == step.walk().sizes.of(Role::Length) &&
                           (std::ssize(strides) != rank - 2 || strides[axis - 2] == 1);
    const bool reaches_padding = is_length && (is_same || step.walk().pads_left
                                                   ? step.shape(1)[axis] != 1
                                                   : std::ssize(pads) == 2 * (rank - 2) && pads[rank + axis - 4] != 0);
    if (!is_length || (reaches_padding && !(node.op == "Conv" && parts[0].padding.is(0)))) image.axes[axis] = kAcross;
  }
  Flow flow = step.merge({image});
  for (Part& part : flow.parts) part.is_uniform &= part.axis == 0;
  step.set(std::move(flow));
}

void suppress(Step& step) {
  if (step.data(0).flow.parts.empty()) step.unknown("selects by scores of the batch");
  step.wrong("lists the boxes of all rows together");
}

}  // namespace

void add_computing_rules(Rules& rules) {
  const auto add = [&](Rule rule, std::initializer_list<std::string_view> ops) {
    for (const std::string_view op : ops) rules.emplace(op, rule);
  };
  add(each_element, {"QuantizeLinear", "DequantizeLinear", "com.microsoft.QuantizeLinear", "RegexFullMatch",
                     "com.microsoft.MurmurHash3", "com.microsoft.DequantizeLinear", "ai.onnx.ml.LabelEncoder",
                     "ai.onnx.ml.CategoryMapper"});
  add(along_last_axis, {kBlockMatMul, "whimbrel.DynamicQuantize"});
  add(on_features, {kOutlinedClassifier, kOutlinedRegressor, "TfIdfVectorizer", "com.microsoft.CDist",
                    "ai.onnx.ml.ArrayFeatureExtractor"});
  add(within_rows, {"ConvTranspose", "InstanceNormalization", "GroupNormalization", "DepthToSpace", "SpaceToDepth",
                    "Col2Im", "STFT", "whimbrel.ToBlocks", "whimbrel.FromBlocks"});
  add(within_channels, {"MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"});
  add(across_channels, {"LRN"});
  add(along_axis, {"LpNormalization", "TopK"});
  add(sample_grid, {"GridSample"});
  add(fourier_transform, {"DFT"});
  add(layer_normalization, {"LayerNormalization", "RMSNormalization"});
  add(batch_normalization, {"BatchNormalization"});
  add(mean_variance_normalization, {"MeanVarianceNormalization"});
  add(matrix_product, {"MatMul"});
  add(integer_product, {kIntegerMatMul});
  add(general_product, {"Gemm"});
  add(einsum, {"Einsum"});
  add(softmax, {"Softmax", "LogSoftmax", "Hardmax"});
  add(reduce, {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
               "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp", "ArgMax", "ArgMin"});
  add(scan, {"CumSum", "CumProd", "LogCumSumExp"});
  add(convolution, {"Conv", kIntegerConv});
  add(suppress, {"NonMaxSuppression"});
}

}  // namespace whimbrel::batching
