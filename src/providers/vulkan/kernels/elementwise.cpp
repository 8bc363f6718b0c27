// Formulas, and the operators that are one.
#include "ops/math/fused_elementwise.h"
#include "ops/math/specs.h"
#include "ops/math/unary_operator.h"
#include "ops/shape_rules.h"
#include "providers/vulkan/kernels/formula.h"

namespace whimbrel::vulkan {
namespace {

using Term = Formula::Term;
using enum ElementType;

constexpr size_t kMostSteps = 10;

static_assert(static_cast<int>(cpu::UnaryKind::Elu) == kElu - kAbs &&
              static_cast<int>(cpu::BinaryOp::PRelu) == kPRelu - kAdd);

// Neighbouring axes along which the same inputs vary count as one.
Push broadcast_sizes(const Shape& shape, std::span<const Tensor> inputs) {
  Shape sizes;
  Shape spans(inputs.size(), 0);
  int64_t previous = -1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size == 1) continue;
    int64_t varying = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (back <= inputs[i].shape().size() && *(inputs[i].shape().end() - back) != 1) varying |= 1 << i;
    }
    if (std::exchange(previous, varying) != varying) {
      for (size_t i = 0; i < inputs.size(); ++i) spans[i] |= (varying >> i & 1) << sizes.size();
      sizes.push_back(1);
    }
    sizes.back() *= size;
  }
  return Push{element_count(shape), std::ssize(sizes)}.add(sizes, kMostAxes).add(spans, kMostFormulaInputs);
}

// A kernel whose output is a formula of all its inputs.
Kernel formula_kernel(std::function<Term(Formula&, const std::vector<Term>&)> write) {
  return {[write = std::move(write)](const Launch& launch) {
    Formula f(launch.stream);
    std::vector<Term> inputs;
    for (int i = 0; i < launch.io.inputs(); ++i) {
      if (launch.io.has_input(i)) inputs.push_back(f(launch.input(i)));
    }
    launch.set_output(f.evaluate(write(f, inputs), launch.io.output_type(0)));
  }};
}

Kernel unary_kernel(int function, std::array<float, 3> parameters = {}) {
  return formula_kernel([=](Formula& f, const auto& x) { return f(function, {x[0]}, parameters); });
}

// A function of codes.inc, with its parameters.
struct ShaderFunction {
  int code;
  std::array<float, 3> parameters = {};
};

// Nothing for a function that the shaders lack.
struct ToShaderFunction {
  using Result = std::optional<ShaderFunction>;

  Result operator()(std::monostate /*none*/) const { return std::nullopt; }
  Result operator()(cpu::MultiplyAdd /*step*/) const { return ShaderFunction{kMultiplyAdd}; }
  Result operator()(cpu::BinaryOp op) const {
    return op <= cpu::BinaryOp::PRelu ? Result(ShaderFunction{kAdd + static_cast<int>(op)}) : std::nullopt;
  }
  Result operator()(const cpu::Unary& f) const {
    if (f.kind == cpu::UnaryKind::Atan) return ShaderFunction{kAtan};
    if (f.kind == cpu::UnaryKind::Log1p) return ShaderFunction{kLog1p};
    return f.kind <= cpu::UnaryKind::Elu
               ? Result(ShaderFunction{kAbs + static_cast<int>(f.kind), {f.alpha, f.beta, f.gamma}})
               : std::nullopt;
  }
  Result operator()(const cpu::Activation& f) const {
    return ShaderFunction{static_cast<int>(f.kind), {f.alpha, f.beta}};
  }
};

std::optional<Kernel> clip(const Node& node, const Operator& op) {
  if (node.opset < 11) return unary_function_kernel(node, op);
  const int form = takes_floats(node) ? 0 : kOnIntegers;
  for (const Edge* bound : {node.input(1), node.input(2)}) {
    if (bound != nullptr && bound->facts.type != input_type(node)) return std::nullopt;
  }
  return Kernel{[form](const Launch& launch) {
    const auto bound = [&](int index) {
      return launch.io.has_input(index) ? launch.input(index).reshaped({}) : Tensor();
    };
    Formula f(launch.stream);
    const Term raised = f.maybe(kMax + form, f(launch.input(0)), bound(1));
    launch.set_output(f.evaluate(f.maybe(kMin + form, raised, bound(2)), launch.io.output_type(0)));
  }};
}

enum class Domain { Floats, Integers, Numbers };

// Any number of inputs, from left to right, or two the other way round.
MakeKernel binary(int function, Domain domain, bool swaps = false, bool averages = false) {
  return [=](const Node& node, const Operator& op) -> std::optional<Kernel> {
    const bool floats = takes_floats(node);
    const bool is_arithmetic_on_bools = function < kEqual && input_type(node) == Bool;
    // Before opset 7 an attribute, or for PRelu the channels, said where the second input's axes lie.
    const auto* spec = find_spec<BinarySpec>(op);
    const bool is_old = spec != nullptr && spec->axis.has_value();
    if (domain == (floats ? Domain::Integers : Domain::Floats) || is_arithmetic_on_bools || is_old) return std::nullopt;
    for (const Edge* input : node.inputs()) {
      if (input == nullptr || input->facts.type != input_type(node)) return std::nullopt;
    }
    return formula_kernel([=](Formula& f, const auto& x) {
      const int form = floats ? function : function + kOnIntegers;
      if (swaps) return f(form, {x[1], x[0]});
      Term total = x[0];
      for (size_t i = 1; i < x.size(); ++i) total = f(form, {total, x[i]});
      return averages ? f(kDiv, {total, f.constant(static_cast<float>(x.size()))}) : total;
    });
  };
}

std::optional<Kernel> cast(const Node& node, const Operator& /*op*/) {
  return Kernel{[from_floats = takes_floats(node)](const Launch& launch) {
    const ElementType to = launch.io.output_type(0);
    if (to == launch.io.input(0).type()) return launch.set_output(launch.input(0));
    const int function = to == Bool      ? (from_floats ? kIsTrue : kIsTrue + kOnIntegers)
                         : to == Float32 ? kToFloat
                         : from_floats   ? kToInteger
                                         : kIdentity;
    Formula f(launch.stream);
    launch.set_output(f.evaluate(f(function, {f(launch.input(0))}), to));
  }};
}

// What fuse_elementwise makes.
std::optional<Kernel> chain(const Node& /*node*/, const Operator& op) {
  const std::vector<cpu::ChainStep>& steps = spec_of<ChainSpec>(op).steps;
  std::vector<ShaderFunction> functions;
  for (const cpu::ChainStep& step : steps) {
    const std::optional<ShaderFunction> function = std::visit(ToShaderFunction(), step.function);
    if (!function) return std::nullopt;
    functions.push_back(*function);
  }
  return formula_kernel([=](Formula& f, std::vector<Term> x) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const std::array<int, 3>& operands = steps[i].operands;
      const Term a = x[operands[0]];
      const Term b = functions[i].code >= kAdd ? x[operands[1]] : a;
      const Term c = functions[i].code == kMultiplyAdd ? x[operands[2]] : a;
      x.push_back(f(functions[i].code, {a, b, c}, functions[i].parameters));
    }
    return x.back();
  });
}

}  // namespace

std::optional<Kernel> unary_function_kernel(const Node& node, const Operator& op) {
  const auto* spec = find_spec<UnaryFunction>(op);
  const auto function = spec != nullptr ? std::visit(ToShaderFunction(), spec->kernel) : std::nullopt;
  return function ? for_floats(node, unary_kernel(function->code, function->parameters)) : std::nullopt;
}

Term Formula::operator()(const Tensor& tensor) {
  entries_.push_back({tensor});
  return {entries_.size() - 1};
}

Term Formula::operator()(int function, std::initializer_list<Term> operands, std::array<float, 3> parameters) {
  Entry entry{.function = function, .parameters = parameters};
  for (const Term operand : operands) entry.operands.push_back(operand.index);
  entries_.push_back(std::move(entry));
  return {entries_.size() - 1};
}

Term Formula::activate(const cpu::Activation& activation, Term x) {
  if (activation.kind == cpu::ActivationKind::None) return x;
  return (*this)(static_cast<int>(activation.kind), {x}, {activation.alpha, activation.beta});
}

Tensor Formula::evaluate(Term result, ElementType type) {
  if (const Tensor& given = entries_[result.index].tensor; given.type() == type) return given;
  if (result.index + 1 != entries_.size() || is_present(entries_.back().tensor)) (*this)(kIdentity, {result});
  std::vector<size_t> steps;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (!is_present(entries_[i].tensor)) steps.push_back(i);
  }
  for (std::span<const size_t> rest = steps; !rest.empty();) {
    size_t count = std::min(rest.size(), kMostSteps);
    while (!inputs_of(rest.first(count))) --count;  // One step always fits.
    dispatch(rest.first(count), *inputs_of(rest.first(count)), count == rest.size() ? type : Int32);
    rest = rest.subspan(count);
  }
  return entries_.back().tensor;
}

// Nothing unless the steps fit one dispatch, which has few inputs and keeps only its last result.
std::optional<std::vector<size_t>> Formula::inputs_of(std::span<const size_t> steps) const {
  std::vector<size_t> inputs;
  for (size_t reader = steps.front(); reader < entries_.size(); ++reader) {
    for (const size_t operand : entries_[reader].operands) {
      const bool is_inner = std::ranges::count(steps, operand) > 0;
      if (reader > steps.back() && is_inner && operand != steps.back()) return std::nullopt;
      if (reader <= steps.back() && !is_inner && std::ranges::count(inputs, operand) == 0) inputs.push_back(operand);
    }
  }
  return inputs.size() <= kMostFormulaInputs ? std::optional(inputs) : std::nullopt;
}

void Formula::dispatch(std::span<const size_t> steps, const std::vector<size_t>& inputs, ElementType type) {
  std::vector<Tensor> buffers(1);
  Dims shape;
  uint32_t storage = storage_of(type);
  for (const size_t input : inputs) {
    storage |= storage_of(entries_[input].tensor.type()) << 2 * buffers.size();
    shape = broadcast(shape, to_dims(buffers.emplace_back(entries_[input].tensor).shape()));
  }
  Program program{steps.size() == 1   ? "formula_1"
                  : steps.size() <= 4 ? "formula_4"
                                      : "formula_10",
                  {static_cast<uint32_t>(inputs.size()), static_cast<uint32_t>(steps.size()), storage}};
  for (const size_t step : steps) {
    const Entry& entry = entries_[step];
    uint32_t code = entry.function;
    for (size_t i = 0; i < entry.operands.size(); ++i) {
      const size_t input = std::find(inputs.begin(), inputs.end(), entry.operands[i]) - inputs.begin();
      const size_t earlier = std::find(steps.begin(), steps.end(), entry.operands[i]) - steps.begin();
      code |= (input < inputs.size() ? input : kMostFormulaInputs + earlier) << 8 * (i + 1);
    }
    program.constants.push_back(code);
    for (const float parameter : entry.parameters) program.constants.push_back(bits_of(parameter));
  }
  const Tensor& result = buffers[0] = entries_[steps.back()].tensor = stream_.allocate(type, to_shape(shape));
  stream_.dispatch(program, buffers, broadcast_sizes(result.shape(), std::span(buffers).subspan(1)),
                   (result.size() + kGroupSize - 1) / kGroupSize, std::ssize(steps) * 8 * kGroupSize);
}

void add_elementwise_kernels(KernelTable& table) {
  using Line = std::pair<const char*, int>;
  for (const auto& [name, code] : {Line{"Tan", kTan}, {"IsNaN", kIsNan}})
    table[name] = [function = code](const Node& node, const Operator&) {
      return for_floats(node, unary_kernel(function));
    };
  for (const auto& [name, function] : {Line{"Add", kAdd},
                                       {"Sum", kAdd},
                                       {"Sub", kSub},
                                       {"Mul", kMul},
                                       {"Min", kMin},
                                       {"Max", kMax},
                                       {"Equal", kEqual},
                                       {"Less", kLess},
                                       {"LessOrEqual", kLessOrEqual}})
    table[name] = binary(function, Domain::Numbers);
  for (const auto& [name, function] : {Line{"Div", kDiv}, {"Pow", kPow}, {"PRelu", kPRelu}})
    table[name] = binary(function, Domain::Floats);
  for (const auto& [name, function] : {Line{"And", kAnd}, {"Or", kOr}, {"Xor", kXor}})
    table[name] = table[std::string("Bitwise") + name] = binary(function, Domain::Integers);
  table["Greater"] = binary(kLess, Domain::Numbers, true);
  table["GreaterOrEqual"] = binary(kLessOrEqual, Domain::Numbers, true);
  table["Mean"] = binary(kAdd, Domain::Floats, false, true);
  table["Not"] = [](const Node& node, const Operator&) {
    return input_type(node) == Bool ? std::optional(unary_kernel(kNot + kOnIntegers)) : std::nullopt;
  };
  table["Where"] = [](const Node& node, const Operator&) -> std::optional<Kernel> {
    if (input_type(node) != Bool) return std::nullopt;
    return formula_kernel([](Formula& f, const auto& x) { return f(kSelect, {x[0], x[1], x[2]}); });
  };
  table["Clip"] = clip;
  table["Cast"] = table["CastLike"] = cast;
  table["whimbrel.Elementwise"] = chain;
}

}  // namespace whimbrel::vulkan
