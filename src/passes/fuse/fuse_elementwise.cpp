// Joins neighbouring float32 element-wise nodes into one, which reads and writes memory once. It runs last, on what the
// other fusions have left.
#include <algorithm>
#include <unordered_map>

#include "model/graph/builder.h"
#include "ops/math/fused_elementwise.h"
#include "ops/math/unary_operator.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/exactness.h"
#include "passes/fuse/passes.h"
#include "passes/match/epilogue.h"

namespace whimbrel {
namespace {

using cpu::BinaryOp;
using cpu::UnaryKind;
using Function = cpu::ChainStep::Function;

// A step of a chain, before its operands have numbers.
struct Link {
  Function function;
  std::vector<Edge*> operands;
};

std::optional<Function> power_function(const Node& node) {
  const std::optional<float> exponent = scalar_beside(node.input(1), node.input(0));
  using Line = std::pair<float, UnaryKind>;
  for (const auto& [power, kind] : {Line{2, UnaryKind::Square}, {3, UnaryKind::Cube}, {0.5F, UnaryKind::Sqrt}}) {
    if (exponent == power) return cpu::Unary{kind};
  }
  return std::nullopt;
}

std::optional<Function> unary_function(const Node& node, const OperatorEntry& entry) {
  if (node.op == "Pow") return power_function(node);
  if (node.op == "Clip") {
    const bool has_both = node.input(1) != nullptr && node.input(2) != nullptr;
    if (has_both) return as_activation(node);
  }
  if (node.inputs().size() != 1 || !entry.make) return std::nullopt;
  const std::unique_ptr<Operator> op = make_operator(entry, node);
  const auto* unary = find_spec<UnaryFunction>(*op);
  if (unary == nullptr) return std::nullopt;
  if (const auto* kernel = std::get_if<cpu::Unary>(&unary->kernel)) return *kernel;
  if (const auto* kernel = std::get_if<cpu::Activation>(&unary->kernel)) return *kernel;
  return std::nullopt;
}

std::optional<Link> as_link(const Node& node, const Registry& operators) {
  if (node.outputs().size() != 1 || !is_float(node.output()) || !is_float(node.input(0)) || !is(&node, node.op))
    return std::nullopt;
  const OperatorEntry* entry = operators.find(node);
  // A chain rounds a product and a sum together.
  if (entry == nullptr || !entry->is_elementwise || (keeps_exact(node) && (node.op == "Mul" || node.op == "Pow")))
    return std::nullopt;
  using Line = std::pair<std::string_view, BinaryOp>;
  for (const auto& [name, op] : {Line{"Add", BinaryOp::Add},
                                 {"Sum", BinaryOp::Add},
                                 {"Sub", BinaryOp::Sub},
                                 {"Mul", BinaryOp::Mul},
                                 {"Div", BinaryOp::Div},
                                 {"Min", BinaryOp::Min},
                                 {"Max", BinaryOp::Max},
                                 {"PRelu", BinaryOp::PRelu}}) {
    if (node.op == name && node.inputs().size() == 2 && is_float(node.input(1))) return Link{op, node.inputs()};
  }
  const std::optional<Function> function = unary_function(node, *entry);
  return function ? std::optional(Link{*function, {node.input(0)}}) : std::nullopt;
}

// Whether a value looks as large as the chain's result. A smaller one would be computed again for each repetition.
bool is_as_large(const Edge* value, const Edge* result) {
  if (value->rank() < 0 || value->rank() != result->rank()) return false;
  const Dims& shape = *value->facts.shape;
  return std::equal(shape.begin(), shape.end(), result->facts.shape->begin(),
                    [](Dim own, Dim whole) { return own != 1 || whole == 1; });
}

bool is_binary(const Link* link, BinaryOp op) {
  const auto* own = link != nullptr ? std::get_if<BinaryOp>(&link->function) : nullptr;
  return own != nullptr && *own == op;
}

bool is_unary(const Link* link, UnaryKind kind) {
  const auto* own = link != nullptr ? std::get_if<cpu::Unary>(&link->function) : nullptr;
  return own != nullptr && own->kind == kind;
}

// The nodes that lead to one result, and whose values nothing else reads.
class Group {
 public:
  Group(Node& root, Link link) : nodes_{&root} { links_.emplace(root.output(), std::move(link)); }

  void grow(const Registry& operators) {
    // A value that has several readers comes up again with each, and joins after the last.
    for (size_t i = 0; i < nodes_.size() && nodes_.size() < cpu::kMostChainSteps; ++i) {
      for (Edge* value : links_.at(nodes_[i]->output()).operands) {
        if (nodes_.size() == cpu::kMostChainSteps || !may_join(value)) continue;
        std::optional<Link> link = as_link(*value->producer, operators);
        if (!link) continue;
        links_.emplace(value, std::move(*link));
        nodes_.push_back(value->producer);
        if (inputs().size() <= cpu::kMostChainInputs) continue;
        links_.erase(value);
        nodes_.pop_back();
      }
    }
  }

  size_t size() const { return nodes_.size(); }

  Node& fuse(Graph& graph) {
    const std::vector<Edge*> sources = inputs();
    for (size_t i = 0; i < sources.size(); ++i) numbers_[sources[i]] = static_cast<int>(i);
    Edge* result = nodes_.front()->output();
    number(result);
    Node& fused = Builder(graph, *nodes_.front()).node("whimbrel.Elementwise", sources, chain_attributes(steps_), 0);
    // Only a broadcast can fail, so errors name the first node that has one.
    const auto failing = std::find_if(nodes_.rbegin(), nodes_.rend(), [&](const Node* node) {
      const std::vector<Edge*>& operands = links_.at(node->output()).operands;
      return operands.size() == 2 && !scalar(operands[0]) && !scalar(operands[1]);
    });
    if (failing != nodes_.rend()) fused.origins = (*failing)->origins;
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) fused.absorb(**node);
    graph.set_output(fused, 0, result);
    for (Node* node : nodes_) graph.erase(*node);
    return fused;
  }

 private:
  bool may_join(const Edge* value) const {
    const auto is_inside = [&](const Use& use) { return links_.contains(use.node->output()); };
    return value->producer != nullptr && !links_.contains(value) && value->output_uses == 0 &&
           is_as_large(value, nodes_.front()->output()) &&
           std::all_of(value->uses.begin(), value->uses.end(), is_inside);
  }

  std::vector<Edge*> inputs() const {
    std::vector<Edge*> list;
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      for (Edge* value : links_.at((*node)->output()).operands) {
        if (!links_.contains(value) && std::find(list.begin(), list.end(), value) == list.end()) list.push_back(value);
      }
    }
    return list;
  }

  // The link that produces `value`, or null unless the value has exactly the given number of readers.
  const Link* link_read(const Edge* value, size_t times) const {
    const auto found = links_.find(value);
    return found != links_.end() && value->readers() == times ? &found->second : nullptr;
  }

  // Two links as one step, where there is a kernel for the pair.
  Link paired(const Link& link) const {
    const std::vector<Edge*>& operands = link.operands;
    const bool squares =
        is_unary(&link, UnaryKind::Square) || (is_binary(&link, BinaryOp::Mul) && operands[0] == operands[1]);
    if (const Link* sine = link_read(operands[0], operands.size()); squares && is_unary(sine, UnaryKind::Sin))
      return {cpu::Unary{UnaryKind::SineSquared}, sine->operands};
    for (size_t i = 0; i < 2 && is_binary(&link, BinaryOp::Add); ++i) {
      const Link* product = link_read(operands[i], 1);
      if (is_binary(product, BinaryOp::Mul) && is_binary_after_pairing(*product))
        return {cpu::MultiplyAdd{}, {product->operands[0], product->operands[1], operands[1 - i]}};
    }
    return link;
  }

  bool is_binary_after_pairing(const Link& link) const {
    return std::holds_alternative<BinaryOp>(paired(link).function);
  }

  // Writes the steps that lead to a value. The depth is at most kMostChainSteps.
  int number(const Edge* value) {
    if (const auto known = numbers_.find(value); known != numbers_.end()) return known->second;
    const Link link = paired(links_.at(value));
    cpu::ChainStep step{link.function};
    for (size_t i = 0; i < link.operands.size(); ++i) step.operands[i] = number(link.operands[i]);
    steps_.push_back(step);
    const auto next = static_cast<int>(numbers_.size());
    return numbers_[value] = next;
  }

  // Each comes after all of its readers.
  std::vector<Node*> nodes_;
  std::unordered_map<const Edge*, Link> links_;
  std::unordered_map<const Edge*, int> numbers_;
  std::vector<cpu::ChainStep> steps_;
};

// Whether a value is the same at all positions of a channels-last tensor of that rank.
bool is_per_channel(const Edge* value, int rank) {
  if (!is_float(value) || value->rank() < 0 || value->rank() > rank) return false;
  const Dims& shape = *value->facts.shape;
  for (int back = 2; back <= std::min(value->rank(), rank - 1); ++back) {
    if (shape[shape.size() - back] != 1) return false;
  }
  return true;
}

// Writes an InstanceNormalization as its statistics and (x - mean) * factor + bias, which can join a chain. The scales
// and shifts that follow it go into the factor and the bias, whether or not they are constants.
void open_instance_norm(Graph& graph, Node& norm, const Registry& operators) {
  const Node* reader = norm.output()->sole_reader();
  if (reader == nullptr || !as_link(*reader, operators) || !is_float(norm.input(1)) || !is_float(norm.input(2))) return;
  const Edge* bias_input = norm.input(2);
  if (bias_input->rank() != 1 || bias_input->facts.shape != norm.input(1)->facts.shape) return;
  Node& moments =
      Builder(graph, norm).node("whimbrel.ChannelMoments", {norm.input(0), norm.input(1)}, norm.attributes, 2);
  Edge* factor = moments.output(1);
  Edge* bias = norm.input(2);
  Node* last = &norm;
  while (Node* next = last->output()->sole_reader()) {
    if (!is(next, "Mul") && !is(next, "Add")) break;
    Edge* operand = other_input(*next, last->output());
    if (!is_per_channel(operand, norm.output()->rank())) break;
    Builder builder(graph, *next);
    if (next->op == "Mul") factor = builder.add("Mul", {factor, operand});
    bias = builder.add(next->op, {bias, operand});
    last = next;
  }
  Builder builder(graph, *last);
  Edge* centred = builder.add("Sub", {norm.input(0), moments.output(0)});
  graph.replace(last->output(), builder.add("Add", {builder.add("Mul", {centred, factor}), bias}));
}

// How whimbrel.ReducedElementwise spells a node that folds neighbouring axes; nothing for any other node.
std::vector<Attribute> reduction_attributes(const Node& node) {
  using cpu::Reduction;
  using Line = std::pair<std::string_view, Reduction>;
  static constexpr std::array kKinds{Line{"ReduceSum", Reduction::Sum},
                                     Line{"ReduceMean", Reduction::Sum},
                                     Line{"ReduceL1", Reduction::SumOfMagnitudes},
                                     Line{"ReduceSumSquare", Reduction::SumOfSquares},
                                     Line{"ReduceMax", Reduction::Max},
                                     Line{"ReduceMin", Reduction::Min}};
  const auto* kind = std::ranges::find(kKinds, node.op, &Line::first);
  if (kind == kKinds.end() || !is(&node, node.op)) return {};
  const int rank = node.input(0)->rank();
  if (rank < 0) return {};
  Ints axes = ints_argument(node, "axes", 1).value_or(Ints());
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  std::ranges::sort(axes);
  const auto apart = [](int64_t a, int64_t b) { return b != a + 1; };
  if (axes.empty() || axes.front() < 0 || axes.back() >= rank || std::ranges::adjacent_find(axes, apart) != axes.end())
    return {};
  return {{"reduction", static_cast<int64_t>(kind->second)},
          {"first", axes.front()},
          {"end", axes.back() + 1},
          {"mean", node.op == "ReduceMean"},
          {"keepdims", node.attribute<int64_t>("keepdims", 1) != 0}};
}

}  // namespace

void fuse_reductions(Graph& graph, const Registry& operators) {
  for (Node& node : graph.nodes()) {
    const std::vector<Attribute> attributes = reduction_attributes(node);
    if (attributes.empty() || node.input(0)->producer == nullptr || node.input(0)->sole_reader() == nullptr) continue;
    std::optional<Link> link = as_link(*node.input(0)->producer, operators);
    if (!link) continue;
    Group group(*node.input(0)->producer, std::move(*link));
    group.grow(operators);
    Node& fused = group.fuse(graph);
    fused.op = "whimbrel.ReducedElementwise";
    fused.attributes.insert(fused.attributes.end(), attributes.begin(), attributes.end());
    fused.absorb(node);
    graph.set_output(fused, 0, node.output());
    graph.set_output(node, 0, nullptr);
  }
}

void open_instance_norms(Graph& graph, const Registry& operators) {
  for (Node& node : graph.nodes()) {
    if (node.op == "whimbrel.InstanceNormalization") open_instance_norm(graph, node, operators);
  }
}

void fuse_elementwise(Graph& graph, const Registry& operators) {
  // A group erases nodes before its root, so the walk holds on to the node after it.
  for (auto after = graph.nodes().end(); after != graph.nodes().begin(); --after) {
    Node& root = *std::prev(after);
    std::optional<Link> link = as_link(root, operators);
    if (!link) continue;
    Group group(root, std::move(*link));
    group.grow(operators);
    if (group.size() > 1) group.fuse(graph);
  }
}

}  // namespace whimbrel
