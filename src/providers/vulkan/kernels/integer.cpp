// Quantization and integer products. Each rounds where the CPU's kernels do, so the codes are the same.
#include "ops/quant/integer_node.h"
#include "ops/quant/parameters.h"
#include "ops/quant/specs.h"
#include "providers/vulkan/kernels/formula.h"
#include "providers/vulkan/kernels/products.h"
#include "providers/vulkan/kernels/reductions.h"

namespace whimbrel::vulkan {
namespace {

using Term = Formula::Term;
using enum ElementType;
using enum IntegerNode::Input;

// Both 0 and 0.0 have no bit set.
Term zero_point(Formula& f, const Tensor& zeros) { return is_present(zeros) ? f(zeros) : f.constant(0); }

Tensor to_codes(Formula& f, Term value, Term scale, Term zero, ElementType type) {
  return f.evaluate(f(kQuantize, {value, scale, zero}, {type == Int8 ? -128.0F : 0.0F}), type);
}

// One value, or one for each position of an axis that has `following` more after it.
Tensor along_axis(const Tensor& list, int64_t following) {
  if (!is_present(list)) return list;
  Shape shape(list.size() == 1 ? 0 : following + 1, 1);
  if (!shape.empty()) shape[0] = list.size();
  return list.reshaped(shape);
}

// QuantizeLinear and DequantizeLinear.
std::optional<Kernel> conversion(const Node& node, const Operator& op) {
  const bool quantizes = node.op.ends_with("QuantizeLinear");
  const ElementType values = quantizes ? input_type(node) : input_type(node, 1);
  const auto& spec = spec_of<QuantizeSpec>(op);
  const bool divides_floats = spec.precision == Undefined || spec.precision == Float32;
  if (values != Float32 || input_type(node, 1) != Float32 || spec.block_size != 0 || !divides_floats)
    return std::nullopt;
  return Kernel{[quantizes, axis = spec.axis](const Launch& launch) {
    const Tensor in = launch.input(0);
    const int following = launch.io.input(1).size() == 1 ? 0 : in.rank() - 1 - attribute_axis(axis, in.rank());
    const Tensor zeros = along_axis(launch.input(2), following);
    Formula f(launch.stream);
    const Term scale = f(along_axis(launch.input(1), following));
    if (quantizes) return launch.set_output(to_codes(f, f(in), scale, zero_point(f, zeros), launch.io.output_type(0)));
    Term steps = f(kToFloat, {f(in)});
    if (is_present(zeros)) steps = f(kSub, {steps, f(kToFloat, {f(zeros)})});
    launch.set_output(f.evaluate(f(kMul, {steps, scale})));
  }};
}

// The outputs are the codes, the scale and the zero point, or only the last two. All of them stay on the device.
std::optional<Kernel> dynamic_quantization(const Node& node, const Operator& op) {
  const auto& spec = spec_of<DynamicQuantizeSpec>(op);
  return for_floats(node,
                    {[scale = spec.scale_output, per_row = spec.per_row, label = node.label()](const Launch& launch) {
                      const Tensor in = launch.input(0);
                      Shape shape = per_row ? in.shape() : Shape();
                      if (!shape.empty()) shape.back() = 1;
                      const auto [scales, zeros] = find_code_format(launch.stream, in, element_count(shape), label);
                      launch.set_output(scales, scale);
                      launch.set_output(zeros, scale + 1);
                      if (scale == 0 || !launch.io.has_output(0)) return;
                      Formula f(launch.stream);
                      launch.set_output(to_codes(f, f(in), f(scales.reshaped(shape)), f(zeros.reshaped(shape)), UInt8));
                    }});
}

// What fuse_qdq makes of an Add or Mul between codes.
std::optional<Kernel> code_arithmetic(const Node& /*node*/, const Operator& op) {
  const auto& spec = spec_of<cpu::CodeArithmetic>(op);
  const std::array formats{spec.a, spec.b, spec.out};
  const auto share = [](Tensor tensor) { return std::make_shared<const Weight>(Weight{std::move(tensor)}); };
  // As tensors, so that all such nodes share a pipeline.
  std::array<std::shared_ptr<const Weight>, 3> scales;
  std::array<std::shared_ptr<const Weight>, 3> zeros;
  for (size_t i = 0; i < scales.size(); ++i) {
    scales[i] = share(Tensor::from({}, {formats[i].scale}));
    zeros[i] = share(Tensor::from({}, {formats[i].zero}));
  }
  return Kernel{[=, function = spec.multiplies ? kMul : kAdd, rectifies = spec.low == 0](const Launch& launch) {
    Formula f(launch.stream);
    const auto known = [&](const auto& weight) { return f(launch.stream.weight(weight)); };
    const auto value = [&](int i) {
      return f(kMul, {f(kToFloat, {f(kSub + kOnIntegers, {f(launch.input(i)), known(zeros[i])})}), known(scales[i])});
    };
    const Term result = f(function, {value(0), value(1)});
    const Term kept = rectifies ? f.activate({cpu::ActivationKind::Relu}, result) : result;
    launch.set_output(to_codes(f, kept, known(scales[2]), known(zeros[2]), launch.io.output_type(0)));
  }};
}

// All that follows the sums. `by_column` and `by_row` give an input a shape that broadcasts with them.
void finish(const Launch& launch, const Tensor& sums, const cpu::Activation& activation,
            FunctionRef<Tensor(const Tensor&)> by_column, FunctionRef<Tensor(const Tensor&)> by_row) {
  const ElementType type = launch.io.output_type(0);
  Formula f(launch.stream);
  Term value = f.maybe(kAdd + kOnIntegers, f(sums), by_column(launch.input(kIntegerBias)));
  if (type == Int32) return launch.set_output(f.evaluate(value, type));
  const Tensor x_scale = by_row(launch.input(kXScale));
  const Tensor bias = by_column(launch.input(kBias));
  const Tensor y_scale = along_axis(launch.input(kYScale), 0);
  const Tensor y_zero = along_axis(launch.input(kYZero), 0);
  const Term scale = f.maybe(kMul, f(by_column(launch.input(kScale))), x_scale);
  value = f(kToFloat, {value});
  if (type == Float32 || activation.kind > cpu::ActivationKind::Clip || x_scale.size() > 1) {
    value = f.maybe(kAdd, f.maybe(kAdd, f(kMul, {value, scale}), bias), launch.input(kResidual));
    value = f.activate(activation, value);
    return launch.set_output(type == Float32 ? f.evaluate(value)
                                             : to_codes(f, value, f(y_scale), zero_point(f, y_zero), type));
  }
  // Under an activation that only clamps, the output's scale is folded into the others.
  const Term unit = f(y_scale);
  const auto in_codes = [&](Term term) { return f(kDiv, {term, unit}); };
  value = f(kMul, {value, in_codes(scale)});
  if (is_present(bias)) value = f(kAdd, {value, in_codes(f(bias))});
  if (activation.kind == cpu::ActivationKind::Relu) value = f.activate(activation, value);
  if (activation.kind == cpu::ActivationKind::Clip) {
    value = f(kMax, {value, in_codes(f.constant(activation.alpha))});
    value = f(kMin, {value, in_codes(f.constant(activation.beta))});
  }
  launch.set_output(to_codes(f, value, f.constant(1), zero_point(f, y_zero), type));
}

Shape around(const Shape& shape, int axis) {
  const AxisSplit parts = split_at(shape, axis);
  return {parts.outer, parts.length, parts.inner};
}

Factor packed_input(const Launch& launch, const Shape& parts) {
  return pack_codes(launch.stream, launch.input(kX), parts, launch.input(kXScale), launch.input(kXZero));
}

Factor packed_weights(const Launch& launch, int axis) {
  const Tensor weights = launch.input(kW);
  return {
      launch.is_constant(kW) ? weights : pack_codes(launch.stream, weights, around(weights.shape(), axis), {}, {}).data,
      launch.input(kWZero), launch.io.input(kW).type() == Int8};
}

std::optional<Kernel> integer_matmul(const Node& /*node*/, const Operator& op) {
  const auto& spec = spec_of<IntegerSpec>(op);
  const bool transposed = spec.transpose_b;
  const auto depth_axis = [transposed](const Tensor& w) { return w.rank() - (transposed || w.rank() == 1 ? 1 : 2); };
  const auto run = [=, activation = spec.activation](const Launch& launch) {
    Shape x = launch.shape(kX);
    Shape w = launch.shape(kW);
    const int axis = depth_axis(launch.io.input(kW));
    const Factor left = packed_input(launch, around(x, static_cast<int>(x.size()) - 1));
    const int64_t depth = x.back();
    x.back() = w[axis] = (depth + 3) / 4;
    const auto [product, shape] = dense_product(x, w, false, transposed);
    launch.io.count_flops(2 * element_count(shape) * depth);
    // A vector as one factor leaves the result without the axis that the other's lists have a 1 for.
    const auto shaped = [](const Tensor& list, int following, bool lacks_axis) {
      if (list.rank() <= 1 || list.size() == 1) return along_axis(list, lacks_axis ? 0 : following);
      Shape sizes = list.shape();
      if (lacks_axis) sizes.end()[-2] *= sizes.back();
      sizes.resize(sizes.size() - (lacks_axis ? 1 : 0));
      return list.reshaped(sizes);
    };
    finish(
        launch, multiply(launch, product, left, packed_weights(launch, axis), shape), activation,
        [&](const Tensor& list) { return shaped(list, 0, x.size() == 1); },
        [&](const Tensor& list) { return shaped(list, 1, w.size() == 1); });
  };
  return Kernel{
      run, {}, {kW}, transposed ? "rows" : "columns", [=](const Tensor& w) { return pack_constant(w, depth_axis(w)); }};
}

std::optional<Kernel> integer_conv(const Node& node, const Operator& op) {
  const auto& spec = spec_of<IntegerSpec>(op);
  if (spec.channels_last || !has_modest_window(node)) return std::nullopt;
  const auto run = [geometry = spec.geometry, activation = spec.activation](const Launch& launch) {
    const Shape planes = as_planes(launch.shape(kX));
    const int64_t groups = geometry.spec(launch.shape(kW)).groups;
    const Factor input = packed_input(launch, {planes[0] * groups, planes[1] / groups, planes[2]});
    const Tensor sums = convolve(launch, geometry, input, packed_weights(launch, 1));
    const auto by_filter = [&](const Tensor& list) { return along_axis(list, sums.rank() - 2); };
    finish(launch, sums, activation, by_filter, by_filter);
  };
  return Kernel{run, {}, {kW}, "filters", [](const Tensor& w) { return pack_filters(pack_constant(w, 1)); }};
}

}  // namespace

Factor pack_codes(Stream& stream, const Tensor& values, const Shape& parts, const Tensor& scales, const Tensor& zeros) {
  const Tensor words = stream.allocate(Int32, {parts[0], (parts[1] + 3) / 4, parts[2]});
  stream.dispatch_each({"pack", {storage_of(values.type())}}, {words, values, scales, zeros},
                       {words.size(), parts[1], parts[2], scales.size(), zeros.size()}, words.size(), 64);
  return {words, zeros, values.type() == Int8};
}

Tensor pack_constant(const Tensor& codes, int axis) {
  // The shape rule refuses these in a run.
  if (axis < 0 || axis >= codes.rank() || !is_byte(codes.type())) return codes;
  const AxisSplit parts = split_at(codes.shape(), axis);
  const int64_t words_deep = (parts.length + 3) / 4;
  Tensor words(Int32, {parts.outer, words_deep, parts.inner});
  const auto* source = static_cast<const uint8_t*>(codes.raw_data());
  const int flip = codes.type() == Int8 ? 128 : 0;
  for (int64_t outer = 0; outer < parts.outer; ++outer) {
    for (int64_t k = 0; k < parts.length; ++k) {
      uint8_t* target =
          static_cast<uint8_t*>(words.raw_data()) + (outer * words_deep + k / 4) * parts.inner * 4 + k % 4;
      for (int64_t i = 0; i < parts.inner; ++i) target[i * 4] = *source++ ^ flip;
    }
  }
  return words;
}

std::pair<Tensor, Tensor> find_code_format(Stream& stream, const Tensor& values, int64_t rows,
                                           const std::string& node) {
  const AxisSplit parts{rows, values.size() / std::max<int64_t>(rows, 1), 1};
  const Tensor lows = reduce(stream, values, parts, {.join = kJoinRangeLow});
  const Tensor highs = reduce(stream, values, parts, {.join = kJoinRangeHigh});
  const Tensor scales = stream.allocate(Float32, {rows});
  const Tensor zeros = stream.allocate(UInt8, {rows});
  const Stream::Check check =
      stream.add_check("the values at " + node + " cannot be quantized: the range must be finite");
  stream.dispatch_each({"code_format"}, {scales, zeros, lows, highs, check.word}, Push{rows}.add_bits(check.number),
                       rows);
  return {scales, zeros};
}

void add_integer_kernels(KernelTable& table) {
  for (const std::string domain : {"", "com.microsoft."})
    table[domain + "QuantizeLinear"] = table[domain + "DequantizeLinear"] = conversion;
  for (const char* name : {"DynamicQuantizeLinear", "whimbrel.DynamicQuantize", "whimbrel.QuantizationRange"})
    table[name] = dynamic_quantization;
  table["whimbrel.CodeArithmetic"] = code_arithmetic;
  table[kIntegerMatMul] = integer_matmul;
  table[kIntegerConv] = integer_conv;
}

}  // namespace whimbrel::vulkan
