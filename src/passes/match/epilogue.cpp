#include "passes/match/epilogue.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/math/unary_operator.h"
#include "ops/registry.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/exactness.h"

namespace whimbrel {
namespace {

using cpu::ActivationKind;

std::optional<cpu::Activation> clip_bounds(const Node& node) {
  const auto bound = [&](const char* attribute, int input, float fallback) {
    return node.input(input) != nullptr ? scalar(node.input(input)) : node.attribute(attribute, fallback);
  };
  // The defaults are the finite extremes, so an infinity is clipped too.
  const std::optional<float> low = bound("min", 1, std::numeric_limits<float>::lowest());
  const std::optional<float> high = bound("max", 2, std::numeric_limits<float>::max());
  if (!low || !high || !(*low <= *high)) return std::nullopt;
  return cpu::Activation{ActivationKind::Clip, *low, *high};
}

bool is_moderate(float scale) { return scale == 0 || (std::abs(scale) > 1e-15F && std::abs(scale) < 1e15F); }

// A constant's value for each channel, if it varies along no other axis and cannot enlarge `value`.
std::optional<Floats> per_channel(const Epilogue& epilogue, const Edge* constant, const Edge* value) {
  if (!is_float(constant) || !constant->constant || epilogue.channels == 0) return std::nullopt;
  const int rank = constant->rank();
  if (rank > std::max(value->rank(), epilogue.axes_after_channels + 1)) return std::nullopt;
  if (const std::optional<float> single = scalar(constant)) return Floats(epilogue.channels, *single);
  const int axis = rank - 1 - epilogue.axes_after_channels;
  if (axis < 0 || constant->constant->shape()[axis] != epilogue.channels) return std::nullopt;
  return constant->constant->size() == epilogue.channels ? std::optional(floats_of(*constant)) : std::nullopt;
}

std::optional<Affine> as_affine(const Epilogue& epilogue, const Node& node, const Edge* value) {
  if (is(&node, "BatchNormalization")) {
    std::optional<Affine> affine = node.input(0) == value ? batch_norm_as_affine(node) : std::nullopt;
    const bool same_axis = value->rank() == epilogue.axes_after_channels + 2;
    return affine && same_axis && affine->scale.size() == epilogue.channels ? affine : std::nullopt;
  }
  const bool inverse = (is(&node, "Sub") || is(&node, "Div")) && node.input(0) == value;
  if (!inverse && !is(&node, "Add") && !is(&node, "Mul")) return std::nullopt;
  std::optional<Floats> values = per_channel(epilogue, other_input(node, value), value);
  if (!values) return std::nullopt;
  const bool adds = node.op == "Add" || node.op == "Sub";
  for (float& number : *values) number = !inverse ? number : adds ? -number : 1 / number;
  return adds ? Affine{{}, *values} : Affine{*values, {}};
}

bool absorb_affine(Epilogue& epilogue, const Affine& affine) {
  // A scale goes into the weights, which must stay normal numbers.
  if (!std::ranges::all_of(affine.scale, is_moderate)) return false;
  if (!affine.scale.empty()) epilogue.scale.resize(epilogue.channels, 1);
  if (!affine.shift.empty()) epilogue.bias.resize(epilogue.channels, 0);
  for (size_t i = 0; i < affine.scale.size(); ++i) {
    epilogue.scale[i] *= affine.scale[i];
    if (!epilogue.bias.empty()) epilogue.bias[i] *= affine.scale[i];
  }
  for (size_t i = 0; i < affine.shift.size(); ++i) epilogue.bias[i] += affine.shift[i];
  return true;
}

// The operator falls back to a plain broadcast for another shape, so this only has to guess well.
bool suits_as_residual(const Edge* residual, const Edge* value) {
  if (!is_float(residual) || residual->rank() != value->rank()) return false;
  const auto may_match = [](Dim a, Dim b) { return !differ(a, b) && (a == 1) == (b == 1); };
  const std::optional<Dims>& shape = value->facts.shape;
  return !shape || std::equal(shape->begin(), shape->end(), residual->facts.shape->begin(), may_match);
}

}  // namespace

std::optional<cpu::Activation> as_activation(const Node& node) {
  if (is(&node, "Clip")) return clip_bounds(node);
  const OperatorEntry* entry = Registry::standard().find(node);
  if (entry == nullptr || !entry->is_elementwise || !entry->make || node.inputs().size() != 1 || !is(&node, node.op))
    return std::nullopt;
  const std::unique_ptr<Operator> op = make_operator(*entry, node);
  const auto* function = find_spec<UnaryFunction>(*op);
  const auto* activation = function != nullptr ? std::get_if<cpu::Activation>(&function->kernel) : nullptr;
  return activation != nullptr ? std::optional(*activation) : std::nullopt;
}

Floats floats_of(const Edge& edge) {
  const std::span values = edge.constant->tensor().values<float>();
  return {values.begin(), values.end()};
}

std::optional<Affine> batch_norm_as_affine(const Node& node) {
  if (node.outputs().size() != 1 || node.attribute<int64_t>("training_mode", 0) != 0) return std::nullopt;
  std::vector<Floats> parameters;
  for (int i = 1; i <= 4; ++i) {
    const Edge* edge = node.input(i);
    if (!is_float(edge) || !edge->constant || edge->rank() != 1) return std::nullopt;
    parameters.push_back(floats_of(*edge));
    if (parameters.back().size() != parameters.front().size()) return std::nullopt;
  }
  const double epsilon = node.attribute("epsilon", 1e-5F);
  Affine affine;
  for (size_t i = 0; i < parameters[0].size(); ++i) {
    const double scale = parameters[0][i] / std::sqrt(parameters[3][i] + epsilon);
    affine.scale.push_back(static_cast<float>(scale));
    affine.shift.push_back(static_cast<float>(parameters[1][i] - parameters[2][i] * scale));
  }
  return affine;
}

void Epilogue::gather() {
  while (activation.empty()) {
    Edge* value = nodes.back()->output();
    Node* next = value->sole_reader();
    if (next == nullptr || !is_float(next->output()) || keeps_exact(*next) || keeps_denormals(*next)) return;
    const std::optional<Affine> affine = as_affine(*this, *next, value);
    if (affine && (residual == nullptr || affine->scale.empty())) {
      if (!absorb_affine(*this, *affine)) return;
    } else if (const auto function = next->input(0) == value ? as_activation(*next) : std::nullopt) {
      activation = activation_attributes(*function);
    } else if (const bool adds = is(next, "Add") || (is(next, "Sum") && next->inputs().size() == 2);
               adds && residual == nullptr && suits_as_residual(other_input(*next, value), value)) {
      residual = other_input(*next, value);
    } else {
      return;
    }
    nodes.push_back(next);
  }
}

void Epilogue::emit(Graph& graph, std::string op, std::vector<Edge*> inputs, std::vector<Attribute> attributes,
                    const std::vector<Edge*>& last_inputs) const {
  Builder builder(graph, *nodes.back());
  for (const Floats* values : {&bias, &scale}) {
    inputs.push_back(values->empty() ? nullptr : builder.constant(Tensor::from({channels}, *values)));
  }
  inputs.push_back(residual);
  inputs.insert(inputs.end(), last_inputs.begin(), last_inputs.end());
  attributes.insert(attributes.end(), activation.begin(), activation.end());
  Node& fused = builder.node(std::move(op), inputs, std::move(attributes), 0);
  graph.set_output(fused, 0, nodes.back()->output());
  fused.origins = nodes.front()->origins;
  for (const Node* node : nodes) fused.absorb(*node);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) graph.erase(**node);
}

}  // namespace whimbrel
