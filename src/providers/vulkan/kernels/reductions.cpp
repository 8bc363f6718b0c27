// Reductions, running sums, and what is made of them: softmax and the normalizations.
#include "providers/vulkan/kernels/reductions.h"

#include <cmath>

#include "base/rounding.h"
#include "ops/math/reduce.h"
#include "ops/math/specs.h"
#include "ops/nn/specs.h"
#include "ops/tensor/as_type.h"
#include "ops/transformer/specs.h"
#include "providers/vulkan/kernels/formula.h"
#include "providers/vulkan/kernels/movement.h"

namespace whimbrel::vulkan {
namespace {

using Term = Formula::Term;
using enum ElementType;

// What an invocation takes in one pass. Few keep the device busy on a long axis, and the sums' error small.
constexpr int64_t kTermsEach = 128;

// Mesa's software device ends an invocation's loops after 65,535 rounds in all.
constexpr int64_t kMostOfRowEach = 8192;
constexpr int64_t kShortestSharedRow = 32;

// By rows.comp, or nothing if the rows are too long for it.
std::optional<Tensor> by_rows(Stream& stream, int kind, const Tensor& in, AxisSplit parts, const Tensor& scale = {},
                              const Tensor& bias = {}, float epsilon = 0) {
  const Features& device = stream.features();
  const uint32_t invocations = device.kind == DeviceKind::Software ? 16 : kGroupSize;
  if (parts.inner != 1 || parts.length > invocations * kMostOfRowEach) return std::nullopt;
  const bool is_short = parts.length < kShortestSharedRow;
  // A subgroup's maximum may do anything with an infinity, unless the device keeps those.
  const bool uses_subgroups = device.subgroup_arithmetic && (device.keeps_infinities || kind != kSoftmax);
  Tensor out = stream.allocate(Float32, in.shape());
  Push push{parts.outer, parts.length, is_short, is_present(scale) * kHasScale | is_present(bias) * kHasBias};
  stream.dispatch({uses_subgroups ? "subgroup_rows" : "rows", {static_cast<uint32_t>(kind), invocations}},
                  std::array{out, in, scale, bias}, push.add_bits(bits_of(epsilon)),
                  is_short ? divide_up(parts.outer, invocations) : parts.outer,
                  32 * parts.length * (is_short ? invocations : 1));
  return out;
}

Tensor reduce_fully(Stream& stream, const Tensor& values, AxisSplit parts, const Reduction& how) {
  if (how.take != kTakeExponential) return reduce(stream, values, parts, how);
  const Tensor top = reduce(stream, values, parts, {.join = kJoinMax, .end = kEndFinite});
  Formula f(stream);
  return f.evaluate(f(kAdd, {f(reduce(stream, values, parts, {kTakeExponential, kJoinSum, kEndLog, top})), f(top)}));
}

// The axes ascend. Those that are not next to each other are first moved to the end.
Tensor reduce_axes(Stream& stream, const Tensor& in, const Shape& axes, const Reduction& how) {
  Shape order;
  AxisSplit parts{1, 1, 1};
  const bool adjacent = axes.empty() || axes.back() - axes.front() + 1 == axes.size();
  for (int axis = 0; axis < in.rank(); ++axis) {
    const bool is_reduced = std::binary_search(axes.begin(), axes.end(), axis);
    const bool is_inner = adjacent && !axes.empty() && axis > axes.back();
    (is_reduced ? parts.length : is_inner ? parts.inner : parts.outer) *= in.shape()[axis];
    if (!is_reduced) order.push_back(axis);
  }
  order.append(axes.begin(), axes.end());
  return reduce_fully(stream, adjacent ? in : transpose(stream, in, order), parts, how);
}

MakeKernel reduction(const Reduction& how) {
  return [how](const Node& node, const Operator& op) {
    const auto run = [how, spec = spec_of<ReduceSpec>(op)](const Launch& launch) {
      const Tensor in = launch.input(0);
      const AxisSet chosen = spec.choose(launch.io.has_input(1) ? launch.io.input_ints(1) : spec.fixed_axes, in.rank());
      Shape axes;
      for (int axis = 0; axis < in.rank(); ++axis) {
        if (chosen[axis]) axes.push_back(axis);
      }
      launch.set_output(reduce_axes(launch.stream, in, axes, how));
    };
    return for_floats(node, {run, {1}});
  };
}

// Everything from an axis on as one.
AxisSplit rows_from(const Shape& shape, int axis) {
  return {element_count({shape.begin(), shape.begin() + axis}), element_count({shape.begin() + axis, shape.end()}), 1};
}

MakeKernel global_pool(const Reduction& how) {
  return [how](const Node& node, const Operator& /*op*/) {
    return for_floats(node, {[how](const Launch& launch) {
                        launch.set_output(reduce(launch.stream, launch.input(0), rows_from(launch.shape(0), 2), how));
                      }});
  };
}

std::optional<Kernel> softmax_kernel(const Node& node, const Operator& op) {
  return for_floats(
      node, {[spec = spec_of<SoftmaxSpec>(op), logarithm = node.op == "LogSoftmax"](const Launch& launch) {
        launch.set_output(softmax(launch.stream, launch.input(0), spec.split(launch.shape(0)), logarithm));
      }});
}

// The statistics of all from an axis on, in a shape that broadcasts with the input.
struct Moments {
  Moments(Stream& stream, const Tensor& in, int axis, float epsilon, bool centres) {
    Shape shape = in.shape();
    std::fill(shape.begin() + axis, shape.end(), 1);
    const AxisSplit rows = rows_from(in.shape(), axis);
    if (centres) mean = reduce(stream, in, rows, {.end = kEndMean}).reshaped(shape);
    inverse_deviation =
        reduce(stream, in, rows, {kTakeSquare, kJoinSum, kEndInverseDeviation, mean, epsilon}).reshaped(shape);
  }

  Tensor normalize(Stream& stream, const Tensor& in, const Tensor& scale, const Tensor& bias) const {
    Formula f(stream);
    const Term standard = f.maybe(kMul, f.maybe(kSub, f(in), mean), inverse_deviation);
    return f.evaluate(f.maybe(kAdd, f.maybe(kMul, standard, scale), bias));
  }

  Tensor mean;
  Tensor inverse_deviation;
};

// Of all from an axis on.
Tensor normalize(Stream& stream, const Tensor& in, int axis, const Tensor& scale, const Tensor& bias, float epsilon,
                 bool centres) {
  const AxisSplit rows = rows_from(in.shape(), axis);
  const auto spans_row = [&](const Tensor& list) {
    return !is_present(list) || (list.size() == rows.length && list.rank() <= in.rank() - axis);
  };
  if (spans_row(scale) && spans_row(bias)) {
    if (auto out = by_rows(stream, centres ? kLayerNorm : kRmsNorm, in, rows, scale, bias, epsilon)) return *out;
  }
  return Moments(stream, in, axis, epsilon, centres).normalize(stream, in, scale, bias);
}

bool takes_only_floats(const Node& node) {
  return std::ranges::all_of(node.inputs(), [](const Edge* in) { return in == nullptr || in->facts.type == Float32; });
}

std::optional<Kernel> layer_normalization(const Node& node, const Operator& op) {
  if (!takes_only_floats(node)) return std::nullopt;
  return Kernel{[spec = spec_of<LayerNormSpec>(op)](const Launch& launch) {
    const Tensor in = launch.input(0);
    const int axis = attribute_axis(spec.axis, in.rank());
    if (!launch.io.has_output(1) && !launch.io.has_output(2))
      return launch.set_output(
          normalize(launch.stream, in, axis, launch.input(1), launch.input(2), spec.epsilon, spec.center));
    const Moments moments(launch.stream, in, axis, spec.epsilon, spec.center);
    launch.set_output(moments.normalize(launch.stream, in, launch.input(1), launch.input(2)));
    if (spec.center) launch.set_output(moments.mean, 1);
    launch.set_output(moments.inverse_deviation, 2);
  }};
}

// The rows of one of EmbedLayerNormalization's tables that the tokens take.
Tensor embeddings(const Launch& launch, EmbedLayerNormSpec::Input table, bool is_on_host) {
  const Call& io = launch.io;
  if (!io.has_input(table)) return {};
  Tensor rows = io.temporary(Int32, {io.input(EmbedLayerNormSpec::kIds).size()});
  for (int64_t token = 0; token < rows.size(); ++token)
    rows.data<int32_t>()[token] = static_cast<int32_t>(EmbedLayerNormSpec::row_of(io, table, token));
  if (!is_on_host) return resample(launch.stream, launch.input(table), 0, rows);
  const int64_t width = launch.shape(table)[1];
  Tensor picked = io.temporary(Float32, {rows.size(), width});
  auto* next = picked.data<float>();
  for (const int32_t row : rows.values<int32_t>())
    next = std::copy_n(io.input<float>(table) + row * width, width, next);
  return launch.stream.upload(picked);
}

std::optional<Kernel> embed_layer_normalization(const Node& node, const Operator& op) {
  using enum EmbedLayerNormSpec::Input;
  if (input_type(node, kWords) != Float32) return std::nullopt;
  const bool has_many_words = is_large_table(node.input(kWords));
  Kernel kernel{
      [has_many_words, epsilon = spec_of<EmbedLayerNormSpec>(op).epsilon](const Launch& launch) {
        Formula f(launch.stream);
        const Term placed =
            f(kAdd, {f(embeddings(launch, kWords, has_many_words)), f(embeddings(launch, kPositions, false))});
        const Tensor sums = f.evaluate(f.maybe(kAdd, placed, embeddings(launch, kSegments, false)));
        launch.set_output(normalize(launch.stream, sums, 1, launch.input(kGamma), launch.input(kBeta), epsilon, true));
        launch.set_output(sums, 2);
        EmbedLayerNormSpec::count_unmasked(launch.io);
      },
      {kIds, kSegmentIds, kMask, kPositionIds}};
  if (has_many_words) kernel.host_inputs.push_back(kWords);
  return kernel;
}

// InstanceNormalization is the same with a group for each channel.
std::optional<Kernel> group_normalization(const Node& node, const Operator& op) {
  return for_floats(
      node, {[spec = spec_of<GroupNormSpec>(op)](const Launch& launch) {
        const Shape& shape = launch.shape(0);
        const int64_t groups = spec.groups > 0 ? spec.groups : shape[1];
        const int64_t parameters = launch.io.input(1).size();
        const Tensor in = launch.input(0).reshaped(
            {shape[0], groups, parameters / groups, element_count(shape) / shape[0] / parameters});
        const auto parameter = [&](int index) {
          return launch.input(index).reshaped({groups, parameters / groups, 1});
        };
        launch.set_output(
            Moments(launch.stream, in, 2, spec.epsilon, true).normalize(launch.stream, in, parameter(1), parameter(2)));
      }});
}

std::optional<Kernel> batch_normalization(const Node& node, const Operator& op) {
  const auto& spec = spec_of<BatchNormSpec>(op);
  if (!takes_only_floats(node) || spec.training || !spec.spatial) return std::nullopt;
  return Kernel{[epsilon = spec.epsilon](const Launch& launch) {
    const Shape& shape = launch.shape(0);
    const AxisSplit parts = shape.size() > 1 ? split_at(shape, 1) : AxisSplit{element_count(shape), 1, 1};
    Formula f(launch.stream);
    const auto parameter = [&](int index) { return f(launch.input(index).reshaped({parts.length, 1})); };
    const Term factor = f(kDiv, {parameter(1), f(kSqrt, {f(kAdd, {parameter(4), f.constant(epsilon)})})});
    const Term centred = f(kSub, {f(launch.input(0).reshaped({parts.outer, parts.length, parts.inner})), parameter(3)});
    launch.set_output(f.evaluate(f(kMultiplyAdd, {centred, factor, parameter(2)})));
  }};
}

std::optional<Kernel> cumulative_sum(const Node& node, const Operator& op) {
  if (bit_width(input_type(node)) != 32) return std::nullopt;
  const auto run = [spec = spec_of<CumulativeSpec>(op)](const Launch& launch) {
    const Tensor in = launch.input(0);
    const AxisSplit split =
        split_at(in.shape(), input_axis(scalar_of<int64_t>(launch.io.input(1), "the axis"), in.rank()));
    const auto parts = static_cast<int64_t>(std::sqrt(static_cast<double>(split.length) / 2)) + 1;
    const int64_t count = split.outer * parts * split.inner;
    const Tensor out = launch.stream.allocate(in.type(), in.shape());
    const Tensor totals = launch.stream.allocate(Int32, {count, 2});
    for (const int pass : {0, 1}) {
      launch.stream.dispatch_each(
          {"scan"}, {out, in, totals},
          {count, split.length, split.inner, parts, pass, spec.exclusive, spec.reverse, in.type() == Int32}, count,
          32 * parts);
    }
    launch.set_output(out);
  };
  return Kernel{run, {1}};
}

}  // namespace

Tensor reduce(Stream& stream, const Tensor& values, AxisSplit parts, const Reduction& how) {
  const auto divisor = static_cast<float>(parts.length);
  Tensor source = values;
  for (bool first = true;; first = false) {
    // Neighbours read neighbouring elements: those of one row, or of the rows beside it.
    const int64_t lanes =
        parts.inner > 1 ? 1 : std::clamp<int64_t>(std::bit_floor<uint64_t>(parts.length / 16), 1, kGroupSize / 2);
    const int64_t pieces = std::max<int64_t>((parts.length + lanes * kTermsEach - 1) / (lanes * kTermsEach), 1);
    Tensor result = stream.allocate(Float32, {parts.outer, pieces, parts.inner});
    Push push{result.size(),
              parts.length,
              parts.inner,
              pieces,
              lanes,
              first ? how.take : kTakeValue,
              how.join,
              pieces == 1 ? how.end : kEndAsIs,
              first && is_present(how.centres)};
    stream.dispatch_each({"reduce"}, {result, source, how.centres},
                         push.add_bits(bits_of(divisor)).add_bits(bits_of(how.epsilon)), result.size() * lanes,
                         8 * (parts.length / pieces / lanes + 1));
    if (pieces == 1) return result;
    source = std::move(result);
    parts.length = pieces;
  }
}

Tensor softmax(Stream& stream, const Tensor& values, AxisSplit parts, bool logarithm) {
  if (auto out = logarithm ? std::nullopt : by_rows(stream, kSoftmax, values, parts)) return *out;
  const Tensor top = reduce(stream, values, parts, {.join = kJoinMax});
  Formula f(stream);
  const auto total = [&](int take) { return f(reduce(stream, values, parts, {.take = take, .centres = top})); };
  const Term lowered = f(kSub, {f(values.reshaped({parts.outer, parts.length, parts.inner})), f(top)});
  if (!logarithm) return f.evaluate(f(kDiv, {f(kExp, {lowered}), total(kTakeExponential)}));
  // The largest element's 1 stays out of the sum, where it would swallow a log-probability near 0.
  const Term ties = f(kSub, {total(kTakeZero), f.constant(1)});
  return f.evaluate(f(kSub, {lowered, f(kLog1p, {f(kAdd, {ties, total(kTakeExponentialUnlessZero)})})}));
}

void add_reduction_kernels(KernelTable& table) {
  table["ReduceSum"] = reduction({});
  table["ReduceMean"] = reduction({.end = kEndMean});
  table["ReduceL1"] = reduction({.take = kTakeMagnitude});
  table["ReduceL2"] = reduction({.take = kTakeSquare, .end = kEndSqrt});
  table["ReduceSumSquare"] = reduction({.take = kTakeSquare});
  table["ReduceLogSum"] = reduction({.end = kEndLog});
  table["ReduceLogSumExp"] = reduction({.take = kTakeExponential});
  table["ReduceProd"] = reduction({.join = kJoinProduct});
  table["ReduceMax"] = reduction({.join = kJoinMax});
  table["ReduceMin"] = reduction({.join = kJoinMin});
  table["GlobalAveragePool"] = global_pool({.end = kEndMean});
  table["GlobalMaxPool"] = global_pool({.join = kJoinMax});
  table["Softmax"] = table["LogSoftmax"] = softmax_kernel;
  table["LayerNormalization"] = table["RMSNormalization"] = layer_normalization;
  table["InstanceNormalization"] = table["GroupNormalization"] = group_normalization;
  table["com.microsoft.EmbedLayerNormalization"] = embed_layer_normalization;
  table["BatchNormalization"] = batch_normalization;
  table["CumSum"] = cumulative_sum;
}

}  // namespace whimbrel::vulkan
