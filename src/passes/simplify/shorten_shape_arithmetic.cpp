// Exporters compute each Reshape's target with a chain of Shape, Gather, Unsqueeze and Concat nodes. This pass makes
// each chain one node, which takes every size from the first Shape node that has it. That also frees the later tensors
// from their Shape readers, so that they can be fused away.
#include <algorithm>
#include <unordered_map>

#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

// An element of a Shape node's output.
struct Source {
  Edge* sizes;
  int64_t position;
};

class Shortener {
 public:
  explicit Shortener(Graph& graph) : graph_(graph) {}

  void visit(Node& node) {
    Edge* output = node.output();
    if (node.outputs().size() != 1 || output == nullptr || !output->ints) return;
    if (output->facts.type != ElementType::Int64 || output->rank() > 1) return;
    const auto is_known = [&](Dim dim) { return dim.is_number() || sources_.contains(dim.identity()); };
    const auto all_known = [&] { return std::all_of(output->ints->begin(), output->ints->end(), is_known); };
    if (is(&node, "Shape") && !all_known()) add_sources(node);
    if (all_known()) rewrite(node);
  }

 private:
  // A Transpose only reorders the sizes, and is likely to be fused, so they are read before it.
  void add_sources(Node& shape) {
    Edge* tensor = shape.input(0);
    while (made_by(tensor, "Transpose") != nullptr && tensor->producer->input(0)->facts.shape)
      tensor = tensor->producer->input(0);
    Edge* sizes = Builder(graph_, shape).add("Shape", {tensor});
    const Dims& dims = *tensor->facts.shape;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (!dims[axis].is_number())
        sources_.try_emplace(dims[axis].identity(), Source{sizes, static_cast<int64_t>(axis)});
    }
  }

  void rewrite(Node& node) {
    std::vector<Edge*> inputs;
    Ints from;
    Ints values;
    for (const Dim dim : *node.output()->ints) {
      if (dim.is_number()) {
        from.push_back(-1);
        values.push_back(dim.number());
        continue;
      }
      const Source& source = sources_.at(dim.identity());
      from.push_back(std::find(inputs.begin(), inputs.end(), source.sizes) - inputs.begin());
      if (from.back() == inputs.size()) inputs.push_back(source.sizes);
      values.push_back(source.position);
    }
    Node& picker = Builder(graph_, node)
                       .node("whimbrel.PickSizes", inputs,
                             {{"from", from}, {"values", values}, {"scalar", node.output()->rank() == 0}}, 0);
    graph_.set_output(picker, 0, node.output());
    graph_.set_output(node, 0, nullptr);
  }

  Graph& graph_;
  std::unordered_map<const Dim::Expression*, Source> sources_;
};

}  // namespace

void shorten_shape_arithmetic(Graph& graph, const Registry& /*operators*/) {
  Shortener shortener(graph);
  for (Node& node : graph.nodes()) shortener.visit(node);
}

}  // namespace whimbrel
