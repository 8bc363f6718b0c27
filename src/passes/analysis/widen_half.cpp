#include "passes/analysis/widen_half.h"

#include <algorithm>

#include "model/graph/builder.h"

namespace whimbrel {
namespace {

// Marks the casts that this pass adds, which may be dropped in pairs. The model's own casts round on purpose, and stay.
constexpr const char* kAddedCast = "__narrows";

// Marks a node that computes in float32 what the model has in a half type, and gives that type.
constexpr const char* kWidenedFrom = "__widened";

bool holds_half(const Edge* edge) {
  return edge != nullptr && edge->facts.kind == ValueKind::Tensor && is_half(edge->facts.type);
}

// The float32 value that a half one was narrowed from, if any.
Edge* wide_source(const Edge* edge) {
  const Node* cast = holds_half(edge) ? edge->producer : nullptr;
  // A model could put the same attribute on any node, so check that this one really is such a cast.
  if (cast == nullptr || cast->op != "Cast" || cast->find(kAddedCast) == nullptr) return nullptr;
  Edge* source = cast->input(0);
  return source != nullptr && source->facts.type == ElementType::Float32 ? source : nullptr;
}

Attribute target(ElementType type) { return {"to", static_cast<int64_t>(type)}; }

}  // namespace

bool widen_half(Graph& graph, Node& node, HalfInputs policy) {
  std::vector<Edge*> inputs = node.inputs();
  const auto explicit_end = inputs.begin() + node.explicit_inputs();
  if (policy == HalfInputs::Keep || std::none_of(inputs.begin(), explicit_end, holds_half)) return false;
  if (policy == HalfInputs::Either && std::none_of(inputs.begin(), explicit_end, wide_source)) return false;

  Builder builder(graph, node);
  for (auto input = inputs.begin(); input != explicit_end; ++input) {
    if (!holds_half(*input)) continue;
    Edge* source = wide_source(*input);
    *input = source != nullptr ? source : builder.add("Cast", {*input}, {target(ElementType::Float32)});
  }
  Node& wide = builder.node(node.op, inputs, node.attributes, static_cast<int>(node.outputs().size()));
  wide.opset = node.opset;
  wide.captures = node.captures;
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    Edge* output = node.output(i);
    if (holds_half(output)) {
      Node& cast = builder.node("Cast", {wide.output(i)}, {target(output->facts.type), {kAddedCast, 1}}, 0);
      graph.set_output(cast, 0, output);
      if (i == 0) wide.set(kWidenedFrom, static_cast<int64_t>(output->facts.type));
    } else {
      graph.set_output(wide, i, output);
    }
  }
  graph.erase(node);
  return true;
}

void round_to_half_again(Graph& graph, Node& node) {
  const auto type = static_cast<ElementType>(node.attribute<int64_t>(kWidenedFrom, 0));
  if (!is_half(type) || node.outputs().size() != 1) return;
  // Insert a float32 copy of the node before the original, whose position then serves for the casts back.
  Builder builder(graph, node);
  Node& moved = builder.node(node.op, node.inputs(), node.attributes, 1);
  moved.opset = node.opset;
  Edge* narrow = builder.add("Cast", {moved.output()}, {target(type)});
  graph.replace(node.output(), builder.add("Cast", {narrow}, {target(ElementType::Float32)}));
}

}  // namespace whimbrel
