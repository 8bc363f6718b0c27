#include "ops/recurrent/layer.h"

#include <algorithm>
#include <cctype>

#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

struct NamedFunction {
  std::string_view name;
  cpu::GateFunction defaults;
  int parameters;
};

constexpr NamedFunction kFunctions[] = {
    {"relu", {cpu::GateFunction::Relu}, 0},
    {"tanh", {cpu::GateFunction::Tanh}, 0},
    {"sigmoid", {cpu::GateFunction::Sigmoid}, 0},
    {"affine", {cpu::GateFunction::Affine, 1, 0}, 2},
    {"leakyrelu", {cpu::GateFunction::LeakyRelu, 0.01F}, 1},
    {"thresholdedrelu", {cpu::GateFunction::ThresholdedRelu, 1}, 1},
    {"scaledtanh", {cpu::GateFunction::ScaledTanh, 1, 1}, 2},
    {"hardsigmoid", {cpu::GateFunction::HardSigmoid, 0.2F, 0.5F}, 2},
    {"elu", {cpu::GateFunction::Elu, 1}, 1},
    {"softsign", {cpu::GateFunction::Softsign}, 0},
    {"softplus", {cpu::GateFunction::Softplus}, 0},
};

// Exporters differ on the case of the names.
const NamedFunction& function_named(std::string_view name) {
  const auto same = [](unsigned char given, char lower) { return std::tolower(given) == lower; };
  for (const NamedFunction& function : kFunctions)
    if (std::equal(name.begin(), name.end(), function.name.begin(), function.name.end(), same)) return function;
  fail(ErrorCode::InvalidModel, "attribute 'activations' names '{}', which is no activation", printable(name));
}

void expect_shape(const Dims& shape, const Dims& wanted, std::string_view what) {
  const auto agree = [](Dim a, Dim b) { return !differ(a, b); };
  if (std::equal(shape.begin(), shape.end(), wanted.begin(), wanted.end(), agree)) return;
  fail(ErrorCode::InvalidArgument, "{} has shape {}, but must have shape {}", what, shape, wanted);
}

}  // namespace

RecurrentLayer::RecurrentLayer(Attributes& attributes, cpu::CellKind kind)
    : kind_(kind),
      direction_(attributes.choice<Direction>("direction", {"forward", "reverse", "bidirectional"})),
      batch_first_(attributes.opset() >= 14 && attributes.get("layout", false)),
      hidden_size_(attributes.find<int64_t>("hidden_size")) {
  if (attributes.opset() < 7) attributes.ignore({"output_sequence"});
  if (hidden_size_ && *hidden_size_ < 0) fail(ErrorCode::InvalidModel, "attribute 'hidden_size' is negative");
  cpu::Cell cell;
  cell.clip = attributes.get("clip", cell.clip);
  if (!(cell.clip > 0)) fail(ErrorCode::InvalidModel, "attribute 'clip' is {}, but must be positive", cell.clip);
  cell.input_forget = kind == cpu::CellKind::Lstm && attributes.get("input_forget", false);
  cell.linear_before_reset = kind == cpu::CellKind::Gru && attributes.get("linear_before_reset", false);
  if (kind != cpu::CellKind::Rnn) cell.f.kind = cpu::GateFunction::Sigmoid;
  cells_.fill(cell);
  read_functions(attributes);
}

void RecurrentLayer::read_functions(Attributes& attributes) {
  const Strings names = attributes.get<Strings>("activations", {});
  const Floats alphas = attributes.get<Floats>("activation_alpha", {});
  const Floats betas = attributes.get<Floats>("activation_beta", {});
  if (names.empty()) return;
  const size_t each = kind_ == cpu::CellKind::Rnn ? 1 : gates() - 1;
  // RNN's default list has two names even for one direction, and exporters write it out.
  if (names.size() != each * directions() && !(each == 1 && names.size() == 2)) {
    fail(ErrorCode::InvalidModel, "attribute 'activations' has {} names, but needs {}", names.size(),
         each * directions());
  }
  // Only the functions that have a parameter take one from the lists.
  size_t alpha = 0;
  size_t beta = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const NamedFunction& named = function_named(names[i]);
    cpu::Cell& cell = cells_[i / each];
    cpu::GateFunction& function = i % each == 0 ? cell.f : i % each == 1 ? cell.g : cell.h;
    function = named.defaults;
    if (named.parameters > 0 && alpha < alphas.size()) function.alpha = alphas[alpha++];
    if (named.parameters > 1 && beta < betas.size()) function.beta = betas[beta++];
  }
}

void RecurrentLayer::infer_types(Inference& io) {
  const ElementType type = io.type(kX);
  for (int i = 0; i < 3; ++i) io.set_type(i, type);
  for (const int index : {kBias, kLengths, kInitialHidden, kInitialMemory, kPeepholes}) {
    const ElementType wanted = index == kLengths ? ElementType::Int32 : type;
    if (io.has_input(index) && io.type(index) != wanted)
      fail(ErrorCode::InvalidModel, "input {} has type {}, but must be {}", index, io.type(index), wanted);
  }
}

void RecurrentLayer::infer_shapes(Inference& io, const Dims& input_weights, const Dims& hidden_weights) const {
  const Dims x = shape_of_rank(io, kX, 3);
  const Dim steps = x[batch_first_ ? 1 : 0];
  const Dim batch = x[batch_first_ ? 0 : 1];
  const Dim size = hidden_size_ ? *hidden_size_ : hidden_weights.empty() ? 0 : hidden_weights.back();
  const Dim width = size * gates();
  expect_shape(input_weights, {directions(), width, x[2]}, "W");
  expect_shape(hidden_weights, {directions(), width, size}, "R");
  const Dims state = batch_first_ ? Dims{batch, directions(), size} : Dims{directions(), batch, size};
  io.set_shape(0, batch_first_ ? Dims{batch, steps, directions(), size} : Dims{steps, directions(), batch, size});
  io.set_shape(1, state);
  io.set_shape(2, state);
  if (io.has_input(kBias)) expect_shape(io.shape(kBias), {directions(), width * 2}, "B");
  if (io.has_input(kLengths)) expect_shape(io.shape(kLengths), {batch}, "sequence_lens");
  if (io.has_input(kInitialHidden)) expect_shape(io.shape(kInitialHidden), state, "initial_h");
  if (io.has_input(kInitialMemory)) expect_shape(io.shape(kInitialMemory), state, "initial_c");
  if (io.has_input(kPeepholes)) expect_shape(io.shape(kPeepholes), {directions(), size * 3}, "P");
}

template <class T>
void RecurrentLayer::run(Call& io, int64_t hidden_size, const std::array<cpu::Projections<T>, 2>& projections) const {
  const auto input = [&](int index, int64_t offset) {
    return io.has_input(index) ? io.input<T>(index) + offset : nullptr;
  };
  const auto output = [&](int index) { return io.has_output(index) ? io.output<T>(index) : nullptr; };
  const Shape& x = io.input(kX).shape();
  const cpu::Recurrence<T> layer{.kind = kind_,
                                 .batch_first = batch_first_,
                                 .steps = x[batch_first_ ? 1 : 0],
                                 .batch = x[batch_first_ ? 0 : 1],
                                 .x = io.input<T>(kX),
                                 .lengths = io.has_input(kLengths) ? io.input<int32_t>(kLengths) : nullptr,
                                 .initial_hidden = input(kInitialHidden, 0),
                                 .initial_memory = input(kInitialMemory, 0),
                                 .y = output(0),
                                 .last_hidden = output(1),
                                 .last_memory = kind_ == cpu::CellKind::Lstm ? output(2) : nullptr};
  for (int64_t b = 0; b < layer.batch && layer.lengths != nullptr; ++b) {
    if (layer.lengths[b] >= 0 && layer.lengths[b] <= layer.steps) continue;
    fail(ErrorCode::InvalidArgument, "sequence_lens holds {}, but must be from 0 to {}", layer.lengths[b], layer.steps);
  }
  std::array<cpu::Direction<T>, 2> ways;
  for (int64_t i = 0; i < directions(); ++i) {
    ways[i] = {cells_[i], i == 1 || direction_ == Direction::Reverse, projections[i],
               input(kBias, i * 2 * gates() * hidden_size), input(kPeepholes, i * 3 * hidden_size)};
    ways[i].cell.size = hidden_size;
  }
  cpu::recur<T>(layer, std::span(ways).first(directions()), io.compute());
  io.count_flops(2 * directions() * x[0] * x[1] * gates() * hidden_size * (x[2] + hidden_size));
}

template void RecurrentLayer::run(Call&, int64_t, const std::array<cpu::Projections<float>, 2>&) const;
template void RecurrentLayer::run(Call&, int64_t, const std::array<cpu::Projections<double>, 2>&) const;

}  // namespace whimbrel
