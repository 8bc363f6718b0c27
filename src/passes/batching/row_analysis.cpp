#include "passes/batching/row_analysis.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/once.h"
#include "model/onnx/outline.h"
#include "passes/analysis/analysis.h"
#include "passes/analysis/edges.h"
#include "passes/batching/step.h"
#include "passes/quant/passes.h"
#include "passes/simplify/passes.h"

namespace whimbrel {
namespace {

using namespace batching;
using Finding = RowVerdict::Finding;

Rule rule_for(const Node& node, const Registry& operators) {
  const Rules& rules = once([] {
    Rules all;
    for (const auto add : {add_movement_rules, add_indexing_rules, add_computing_rules, add_sequence_rules}) add(all);
    return all;
  });
  const bool is_transformable = node.refusal.empty() && (node.opset >= 7 || node.find("broadcast") == nullptr);
  if (const auto rule = rules.find(node.op); rule != rules.end() && is_transformable) return rule->second;
  const OperatorEntry* entry = operators.find(node);
  return is_transformable && entry != nullptr && entry->is_elementwise ? elementwise_rule : nullptr;
}

// Operators that take only a part of their input, which may not be the part that depends on other rows.
bool selects(const Node& node) {
  return node.op.starts_with("Gather") || node.op == "Slice" || node.op == "Split" || node.op == "Where" ||
         node.op == "Einsum" || node.op == "Trilu";
}

const Node* shared_range_in(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (node.op == "DynamicQuantizeLinear" || node.op == "com.microsoft.DynamicQuantizeLSTM") return &node;
    for (const Graph* inner : node.subgraphs()) {
      if (const Node* found = shared_range_in(*inner)) return found;
    }
  }
  return nullptr;
}

// Works out the facts, and leaves the quantizers as a session has them.
void prepare(Graph& graph, Analysis& analysis, bool per_row_quantization, const Registry& operators) {
  analysis.update(graph);
  for_each_graph(graph, [&](Graph& part) {
    remove_dead_nodes(part, operators);
    if (per_row_quantization) quantize_per_row(part);
    analysis.update(part);
  });
}

class RowAnalysis {
 public:
  RowAnalysis(Graph& graph, const RowQuestion& question, const Registry& operators, const Limits& limits)
      : graph_(graph),
        question_(question),
        limits_(limits),
        length_(graph.symbols()->fresh_positive("length")),
        walk_{operators,
              Evaluator(limits),
              {graph.symbols()->fresh_positive("rows"), question.pads ? std::optional(length_) : std::nullopt},
              verdict_,
              question.pads_left} {}

  RowVerdict run() {
    try {
      for (size_t i = 0; i < graph_.inputs().size(); ++i) enter(i);
      Analysis analysis(walk_.operators, limits_, true);
      analysis.refine = [&](Node& node) { refine(node); };
      prepare(graph_, analysis, question_.per_row_quantization, walk_.operators);
      if (const Node* quantizer = shared_range_in(graph_))
        return refusal(Finding::SharesRange, {quantizer, "takes its scale from all that a run is given"});
      for (const Node& node : graph_.nodes()) visit(node);
      leave();
    } catch (const Obstacle& obstacle) {
      return refusal(obstacle.is_certain ? Finding::Wrong : Finding::Unknown, obstacle);
    }
    verdict_.finding = Finding::Right;
    if (question_.pads_left) find_free_nodes();
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      if (walk_.masks[source_bit(i)]) verdict_.masks.push_back(static_cast<int>(i));
    }
    return verdict_;
  }

 private:
  static RowVerdict refusal(Finding finding, const Obstacle& obstacle) {
    if (obstacle.node == nullptr) return {finding, {}, obstacle.reason};
    const Origin& origin = *obstacle.node->origins.front();
    return {finding, origin.name, fmt::format("{} {}", origin.label(), obstacle.reason)};
  }

  size_t source_bit(size_t input) const { return std::min(input, walk_.masks.size() - 1); }

  void enter(size_t index) {
    Edge* edge = graph_.inputs()[index];
    const auto obstacle = [&](std::string_view what, bool is_certain) {
      return Obstacle{nullptr, fmt::format("input '{}' {}", edge->name, what), is_certain};
    };
    if (edge->facts.kind != ValueKind::Tensor) throw obstacle("is not a tensor", true);
    if (!edge->facts.shape) throw obstacle("has no declared rank", false);
    Dims& shape = *edge->facts.shape;
    if (shape.empty() || shape[0].is_number()) throw obstacle("has no free first axis", true);

    Flow flow{.parts = {Part()}};
    shape[0] = walk_.sizes.rows;
    const std::optional<double> value = question_.inputs[index].pad_value;
    Fill padding = edge->facts.type == ElementType::String || !value ? Fill() : Fill::exact(*value);
    padding.sources.set(source_bit(index));
    for (const int axis : question_.inputs[index].length_axes) {
      shape[axis] = length_;
      if (question_.pads) flow.parts.push_back({axis, Role::Length, 1, padding});
    }
    record(edge, std::move(flow));
  }

  // Adds the shape facts that hold only under this analysis's assumptions about the batch and the length.
  void refine(Node& node) {
    if (node.op == kOutlinedClassifier || node.op == kOutlinedRegressor) return describe_outlined(node);
    if (!is(&node, "Slice") || node.input(2) == nullptr || !node.input(2)->ints || node.output()->rank() < 0) return;
    // A table of positions is as long as the sequences that the model can take.
    const Dims& ends = *node.input(2)->ints;
    const std::optional<Ints> starts = constant_ints(node.input(1));
    const std::optional<Ints> axes = constant_ints(node.input(3));
    const bool has_strides = node.input(4) != nullptr && constant_ints(node.input(4)) != Ints(ends.size(), 1);
    if (!starts || !axes || has_strides || starts->size() != ends.size() || axes->size() != ends.size()) return;
    for (size_t i = 0; i < ends.size(); ++i) {
      const int64_t axis = (*axes)[i] + ((*axes)[i] < 0 ? node.output()->rank() : 0);
      const Dim size = (*node.input(0)->facts.shape)[axis];
      if ((*starts)[i] != 0 || ends[i] != length_ || !size.is_number()) continue;
      (*node.output()->facts.shape)[axis] = length_;
      verdict_.longest = std::min(verdict_.longest, size.number());
    }
  }

  void describe_outlined(Node& node) const {
    if (node.input(0) == nullptr || node.input(0)->rank() != 2) return;
    const Dim rows = node.input(0)->facts.shape->front();
    const int scores = node.op == kOutlinedClassifier ? 1 : 0;
    if (Edge* edge = node.output(0)) edge->facts = {ValueKind::Tensor, ElementType::Int64, Dims{rows}};
    if (Edge* edge = node.output(scores))
      edge->facts = {ValueKind::Tensor, ElementType::Float32, Dims{rows, graph_.symbols()->fresh()}};
  }

  const Flow& flow_of(const Edge* edge) {
    const auto [entry, is_new] = flows_.try_emplace(edge);
    if (is_new && edge != nullptr && edge->constant) entry->second.everywhere = number_in(edge->constant->tensor());
    return entry->second;
  }

  void record(const Edge* edge, Flow flow) {
    if (edge == nullptr) return;
    if (!flow.obstacle) {
      for (const Dim size : edge->facts.shape.value_or(Dims())) explained_.insert(size.identity());
    }
    flows_[edge] = std::move(flow);
  }

  bool holds_batch_size(const Edge* edge) const {
    return edge != nullptr && edge->ints &&
           std::ranges::any_of(*edge->ints, [&](Dim size) { return walk_.sizes.vary(size); });
  }

  // The elements of traced shape arithmetic are polynomials, which show by themselves whether they depend on the batch.
  // An element that is unknown must not.
  bool follows_sizes(const Node& node) {
    const Edge* result = node.output();
    if (result == nullptr || !result->ints) return false;
    if (node.op == "Shape" || node.op == "Size") {
      const auto is_explained = [&](Dim size) { return size.is_number() || explained_.contains(size.identity()); };
      const Edge* value = node.input(0);
      return std::ranges::all_of(node.op == "Size" ? *value->facts.shape : *result->ints, is_explained) &&
             std::ranges::none_of(*result->ints, &Dim::is_unknown);
    }
    const OperatorEntry* entry = walk_.operators.find(node);
    for (const Edge* input : node.inputs()) {
      const Flow& flow = flow_of(input);
      if (flow.obstacle || !flow.parts.empty() || flow.is_relative != holds_batch_size(input)) return false;
      for (size_t i = 0; flow.is_relative && entry->is_elementwise && i < result->ints->size(); ++i) {
        if ((*result->ints)[i].is_unknown() && walk_.sizes.vary((*input->ints)[i % input->ints->size()])) return false;
      }
    }
    return true;
  }

  std::vector<Flow> apply_rule(const Node& node) {
    std::vector<const Flow*> inputs;
    for (const Edge* edge : node.inputs()) inputs.push_back(&flow_of(edge));
    const Rule rule = rule_for(node, walk_.operators);
    std::optional<Obstacle> earlier;
    for (const Flow* input : inputs) {
      if (!input->obstacle) continue;
      if (!earlier) earlier = input->obstacle;
      earlier->is_certain &= input->obstacle->is_certain && rule != nullptr && !selects(node);
    }
    if (earlier) return {node.outputs().size(), Flow{.obstacle = earlier}};

    const OperatorEntry* entry = walk_.operators.find(node);
    const bool is_shared = std::ranges::all_of(inputs, &Flow::is_shared) && !(entry != nullptr && entry->is_random);
    Obstacle obstacle{&node, "may combine rows or positions"};
    try {
      Step step(walk_, node, inputs);
      if (rule != nullptr) rule(step);
      if (rule != nullptr) return step.finish();
    } catch (const Obstacle& found) {
      obstacle = found;
    }
    return {node.outputs().size(), is_shared ? Flow() : Flow{.obstacle = obstacle}};
  }

  void visit(const Node& node) {
    if (follows_sizes(node)) {
      for (const Edge* edge : node.outputs()) record(edge, {.is_relative = holds_batch_size(edge)});
      return;
    }
    std::vector<Flow> results = apply_rule(node);
    for (size_t i = 0; i < results.size(); ++i) record(node.output(i), std::move(results[i]));
  }

  bool is_free(const Edge* edge) {
    if (edge == nullptr) return true;
    const std::vector<Part>& parts = flow_of(edge).parts;
    const auto positions_before = [&](const Part& part) {
      return product(edge->facts.shape->begin(), edge->facts.shape->begin() + part.axis) * part.outer;
    };
    return parts.size() == 2 && parts[0].role == Role::Rows && positions_before(parts[0]) == 1 &&
           positions_before(parts[1]) == walk_.sizes.rows && parts[1].padding.kind == Fill::Kind::Ordinary;
  }

  // A node of the file may have become several, which must all be free.
  void find_free_nodes() {
    std::unordered_map<int64_t, bool> by_index;
    for (const Node& node : graph_.nodes()) {
      by_index.try_emplace(node.origins.front()->index, true).first->second &=
          std::ranges::all_of(node.outputs(), [&](const Edge* edge) { return is_free(edge); });
    }
    for (const auto& [index, all_are_free] : by_index) {
      if (all_are_free) verdict_.free_nodes.insert(index);
    }
  }

  RowVerdict::Output layout_of(const Edge* edge) {
    const Flow& flow = flow_of(edge);
    if (flow.obstacle) throw Obstacle(*flow.obstacle);
    const Obstacle unsplittable{edge->producer, fmt::format("makes output '{}', which cannot be split", edge->name)};
    if (flow.is_relative || (edge->facts.kind != ValueKind::Tensor && !flow.parts.empty()))
      throw Obstacle(unsplittable);
    RowVerdict::Output output;
    for (const Part& part : flow.parts) {
      const bool is_length = part.role == Role::Length;
      if (flow.parts_on(part.axis).size() > 1 || part.outer != 1 ||
          (is_length && (*edge->facts.shape)[part.axis] != length_))
        throw Obstacle(unsplittable);
      if (is_length) output.length_axes.push_back(part.axis);
      if (!is_length) output.row_axis = part.axis;
    }
    return output;
  }

  // Gives the verdict from the graph's outputs. A proven mixing of rows is reported before an unproven case.
  void leave() {
    for (const Edge* edge : graph_.outputs()) {
      const std::optional<Obstacle>& obstacle = flow_of(edge).obstacle;
      if (obstacle && obstacle->is_certain) throw Obstacle(*obstacle);
    }
    for (const Edge* edge : graph_.outputs()) verdict_.outputs.push_back(layout_of(edge));
  }

  Graph& graph_;
  const RowQuestion& question_;
  const Limits& limits_;
  const Dim length_;
  RowVerdict verdict_;
  Walk walk_;
  std::unordered_map<const Edge*, Flow> flows_;
  // The symbolic sizes of values that meet no obstacle. Any other may depend on the batch without showing it.
  std::unordered_set<const Dim::Expression*> explained_;
};

}  // namespace

RowVerdict analyse_rows(Graph& graph, const RowQuestion& question, const Registry& operators, const Limits& limits) {
  return RowAnalysis(graph, question, operators, limits).run();
}

bool shares_quantization_range(Graph& graph, bool per_row_quantization, const Registry& operators,
                               const Limits& limits) {
  Analysis analysis(operators, limits, true);
  prepare(graph, analysis, per_row_quantization, operators);
  return shared_range_in(graph) != nullptr;
}

}  // namespace whimbrel
