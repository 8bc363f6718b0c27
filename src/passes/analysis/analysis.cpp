#include "passes/analysis/analysis.h"

#include <algorithm>

#include "model/graph/builder.h"
#include "ops/tensor/reshape.h"
#include "passes/analysis/inline_branch.h"
#include "passes/analysis/quantized_edges.h"
#include "passes/analysis/shape_arithmetic.h"
#include "passes/analysis/shape_rule_failed.h"
#include "passes/analysis/widen_half.h"

namespace whimbrel {
namespace {

// A shape rule's view of a node at load.
class StaticInference final : public Inference {
 public:
  StaticInference(const Node& node, std::span<Facts> outputs, Analysis& analysis)
      : Inference(outputs), node_(node), analysis_(analysis) {}

  int inputs() const override { return node_.explicit_inputs(); }
  bool has_input(int index) const override { return node_.input(index) != nullptr; }
  Facts facts(int index) const override { return edge(index).facts; }

  ElementType type(int index) const override {
    if (tensor_facts(index).type == ElementType::Undefined) throw Undecided();
    return edge(index).facts.type;
  }

  Dims shape(int index) const override {
    if (!tensor_facts(index).shape) throw Undecided();
    return *edge(index).facts.shape;
  }

  int rank(int index) const override { return static_cast<int>(shape(index).size()); }

  Dims ints(int index) const override {
    const Edge& input = edge(index);
    if (input.constant) return ints_of(input.constant->tensor(), index);
    if (input.ints) return *input.ints;
    const int64_t count = product(shape(index)).number();
    if (count > kLongestShapeTensor) throw Undecided();
    return Dims(count, Dim::unknown());
  }

  const Tensor& tensor(int index) const override {
    if (!edge(index).constant) throw Undecided();
    return edge(index).constant->tensor();
  }

  std::vector<Facts> subgraph(std::string_view attribute, const std::vector<Facts>& inputs) override {
    Graph& graph = **node_.attribute<GraphPtr>(attribute);
    enter(graph, inputs);
    std::vector<Facts> results;
    for (const Edge* output : graph.outputs()) results.push_back(output->facts);
    return results;
  }

  // The graphs that the rule did not reach still need their nodes checked and expanded.
  void enter_remaining_subgraphs() {
    for (Graph* graph : node_.subgraphs()) {
      if (std::find(entered_.begin(), entered_.end(), graph) == entered_.end()) enter(*graph, {});
    }
  }

  // Whether the exception came from a subgraph's nodes. Such an error holds for every input, so it fails the load.
  bool inside_subgraph() const { return inside_subgraph_; }

 private:
  const Edge& edge(int index) const {
    if (!has_input(index)) missing_input(index);
    return *node_.input(index);
  }

  const Facts& tensor_facts(int index) const {
    const Facts& known = edge(index).facts;
    if (known.kind != ValueKind::Tensor && known.kind != ValueKind::None) {
      fail(ErrorCode::InvalidModel, "input {} is a {}, but must be a tensor", index, to_string(known.kind));
    }
    return known;
  }

  void enter(Graph& graph, const std::vector<Facts>& inputs) {
    entered_.push_back(&graph);
    const size_t declared = graph.inputs().size() - node_.captures;
    for (size_t i = 0; i < std::min(declared, inputs.size()); ++i) graph.inputs()[i]->facts = inputs[i];
    for (int i = 0; i < node_.captures; ++i) {
      const Edge* outer = node_.inputs()[node_.explicit_inputs() + i];
      Edge* inner = graph.inputs()[declared + i];
      if (outer == nullptr || inner->readers() == 0) continue;
      inner->facts = outer->facts;
      if (outer->ints) inner->ints = std::make_unique<Dims>(*outer->ints);
      if (outer->constant) graph.replace(inner, graph.add_constant(outer->constant, outer->name));
    }
    inside_subgraph_ = true;
    analysis_.update(graph);
    inside_subgraph_ = false;
  }

  const Node& node_;
  Analysis& analysis_;
  std::vector<Graph*> entered_;
  bool inside_subgraph_ = false;
};

// Whether a path leads from the value through a Shape to an output, with no Reshape on the way. It gives up on long
// ones.
bool returns_shape(const Edge* value, bool is_shape, int& budget) {
  if (value == nullptr) return false;
  return (is_shape && value->output_uses > 0) || std::ranges::any_of(value->uses, [&](const Use& use) {
           const Node& reader = *use.node;
           const auto goes_on = [&](const Edge* next) {
             return returns_shape(next, is_shape || reader.op == "Shape", budget);
           };
           return reader.op != "Reshape" && --budget > 0 && std::ranges::any_of(reader.outputs(), goes_on);
         });
}

void expand(Graph& graph, Node& node, const OperatorEntry& entry) {
  check_input_count(entry, node);
  std::vector<Edge*> inputs(node.inputs().begin(), node.inputs().begin() + node.explicit_inputs());
  if (entry.most_inputs != kAnyNumber) inputs.resize(entry.most_inputs);
  Attributes attributes(node);
  Builder builder(graph, node);
  const std::vector<Edge*> results = entry.expansion(attributes, inputs, builder);
  attributes.expect_all_read();
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    if (node.output(i) == nullptr) continue;
    if (i >= results.size() || results[i] == nullptr) fail(ErrorCode::InvalidModel, "the operator has no output {}", i);
    if (results[i]->name.empty()) results[i]->name = node.output(i)->name;
    graph.replace(node.output(i), results[i]);
  }
  graph.erase(node);
}

}  // namespace

void Analysis::walk(Graph& graph, bool strict) {
  std::list<Node>& nodes = graph.nodes();
  // A visit may erase its node and put others before it, but leaves the analysed ones in place.
  auto last_done = nodes.end();
  for (auto node = nodes.begin(); node != nodes.end();
       node = last_done == nodes.end() ? nodes.begin() : std::next(last_done)) {
    if (node->analysed) {
      last_done = node;
      continue;
    }
    node->analysed = true;
    try {
      visit(graph, *node, strict);
    } catch (const Undecided&) {
      node->refusal = "the shapes of its inputs must be known at load";
    } catch (const Error& cause) {
      if (cause.code() != ErrorCode::UnsupportedOperator) fail(cause.code(), "{}: {}", node->label(), cause.what());
      node->refusal = cause.what();
    }
  }
}

void Analysis::visit(Graph& graph, Node& node, bool strict) {
  const OperatorEntry* entry = operators_.find(node);
  const bool stays_unexpanded =
      entry != nullptr && entry->expansion != nullptr && adds_no_nodes_ && node.op != "Constant";
  if (entry == nullptr || stays_unexpanded) return infer(graph, node, nullptr, strict);
  if (entry->expansion != nullptr) return expand(graph, node, *entry);
  if (int budget = 32; node.op == "Reshape" && returns_shape(node.output(), false, budget))
    node.set(kShapeIsReturned, 1);
  const std::unique_ptr<Operator> op = make_operator(*entry, node);
  if (fold_ && !adds_no_nodes_ && inline_known_branch(graph, node)) return;
  infer(graph, node, op.get(), strict);
  if (!adds_no_nodes_ && widen_half(graph, node, entry->half_inputs)) return;
  trace_shape_arithmetic(node, *op, *entry, evaluator_);
  if (fold_ && !is_narrow_weight(node)) fold(graph, node, *op, *entry);
}

void Analysis::infer(Graph& graph, Node& node, const Operator* op, bool strict) {
  std::vector<Facts> outputs(node.outputs().size());
  StaticInference inference(node, outputs, *this);
  try {
    if (op != nullptr) op->infer(inference);
  } catch (const Undecided&) {
    // The shape rule needs a value that only a run has. What it has set so far stays valid.
  } catch (const Error& cause) {
    const bool certain = cause.code() == ErrorCode::InvalidModel || cause.code() == ErrorCode::UnsupportedOperator;
    if ((strict && certain) || inference.inside_subgraph()) throw;
    for (Facts& facts : outputs) facts.shape.reset();
    node.set(kShapeRuleFailed, 1);
  }
  inference.enter_remaining_subgraphs();

  const bool is_ours = op != nullptr && !node.op.starts_with(kCustomPrefix);
  for (size_t i = 0; i < outputs.size(); ++i) {
    Edge* edge = node.output(i);
    std::optional<Dims>& shape = outputs[i].shape;
    if (is_ours && i > 0 && edge != nullptr && outputs[i].kind == ValueKind::None) node.set(kShapeRuleFailed, 1);
    // What is known of a value from before a pass rewrote its node still holds, and keeps its symbols.
    if (edge == nullptr || edge->facts.shape) continue;
    if (shape && shape->size() > limits_.max_rank) shape.reset();
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      if ((*shape)[axis].is_unknown()) (*shape)[axis] = graph.symbols()->fresh();
    }
    if (outputs[i].kind != ValueKind::None) edge->facts = std::move(outputs[i]);
  }
  if (refine) refine(node);
}

void Analysis::fold(Graph& graph, Node& node, const Operator& op, const OperatorEntry& entry) {
  std::vector<Tensor> results;
  if (std::optional<Tensor> known = known_ints(node)) {
    results = {std::move(*known)};
  } else {
    const auto is_fixed = [](const Edge* edge) { return edge == nullptr || edge->constant; };
    if (entry.is_random || !node.subgraphs().empty()) return;
    if (!std::all_of(node.inputs().begin(), node.inputs().end(), is_fixed)) return;
    std::vector<Tensor> inputs;
    for (const Edge* edge : node.inputs()) inputs.push_back(edge == nullptr ? Tensor() : edge->constant->tensor());
    results = evaluator_.evaluate(node, op, entry, inputs);
    if (results.empty()) return;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i) != nullptr)
      graph.make_constant(node.output(i), std::make_shared<Constant>(std::move(results[i])));
  }
  graph.erase(node);
}

}  // namespace whimbrel
