// A byte has 256 values. So whatever element-wise nodes make of one quantized tensor, up to its next QuantizeLinear, is
// a table, which the nodes themselves fill in at load.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "model/graph/builder.h"
#include "ops/quant/parameters.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/evaluate.h"
#include "passes/analysis/quantized_edges.h"
#include "passes/match/epilogue.h"
#include "passes/quant/passes.h"

namespace whimbrel {
namespace {

constexpr int64_t kCodes = 256;

// A value as a function of the bits of `source`.
struct Tabulated {
  Edge* source;
  Tensor values;
};

Tensor all_codes(ElementType type) {
  Tensor codes(type, {kCodes});
  auto* bits = static_cast<uint8_t*>(codes.raw_data());
  std::iota(bits, bits + kCodes, uint8_t{0});
  return codes;
}

// Quantizes the parts of a Concat and not their whole, if all come from codes. Each then becomes a table, or stays.
void quantize_before_concat(Graph& graph, Node& node) {
  const Node* concat =
      is(&node, "QuantizeLinear") && constant_format(&node) ? made_by(node.input(0), "Concat") : nullptr;
  const auto has_codes = [](const Edge* part) {
    return constant_format(made_by(part, "DequantizeLinear")).has_value();
  };
  if (concat == nullptr || concat->output()->readers() != 1 || !std::ranges::all_of(concat->inputs(), has_codes))
    return;
  Builder builder(graph, node);
  std::vector<Edge*> parts;
  for (Edge* part : concat->inputs()) {
    std::vector<Edge*> inputs = node.inputs();
    inputs[0] = part;
    Edge* codes = parts.emplace_back(builder.add(node.op, inputs, node.attributes));
    codes->producer->opset = node.opset;
    codes->facts = {ValueKind::Tensor, node.output()->facts.type, part->facts.shape};
  }
  Edge* joined = builder.add("Concat", parts, concat->attributes);
  joined->producer->origins = concat->origins;
  graph.set_output(*joined->producer, 0, node.output());
  graph.erase(node);
}

class Tabulator {
 public:
  Tabulator(Graph& graph, const Registry& operators) : graph_(graph), operators_(operators), evaluator_(limits_) {}

  void follow(const Node& node) {
    const OperatorEntry* entry = operators_.find(node);
    const bool converts = constant_format(&node).has_value();
    if (entry == nullptr || !is(&node, node.op) || node.outputs().size() != 1 || node.output() == nullptr) return;
    if (!converts && (!entry->is_elementwise || entry->is_random)) return;
    if (converts && node.op == "DequantizeLinear" && !node.input(0)->constant && !known_.contains(node.input(0)))
      known_[node.input(0)] = {node.input(0), all_codes(node.input(0)->facts.type)};

    Edge* source = nullptr;
    std::vector<Tensor> inputs;
    for (const Edge* input : node.inputs()) {
      const auto known = known_.find(input);
      if (known != known_.end() && (source == nullptr || source == known->second.source)) {
        source = known->second.source;
        inputs.push_back(known->second.values);
      } else if (input == nullptr) {
        inputs.emplace_back();
      } else if (input->constant && input->constant->size() == 1) {
        inputs.push_back(input->constant->tensor().reshaped({}));
      } else {
        return;
      }
    }
    // A constant of a higher rank would add axes.
    const auto adds_axes = [&](const Edge* input) {
      return input != nullptr && input->constant && input->rank() > std::max(source->rank(), 0);
    };
    if (source == nullptr || (!converts && std::ranges::any_of(node.inputs(), adds_axes))) return;
    const std::vector<Tensor> results = evaluator_.evaluate(node, *make_operator(*entry, node), *entry, inputs);
    if (!results.empty()) known_[node.output()] = {source, results[0]};
  }

  void replace(Node& node) {
    const auto known = is(&node, "QuantizeLinear") ? known_.find(node.output()) : known_.end();
    if (known == known_.end() || known->second.source == node.output()) return;
    const auto& [source, values] = known->second;
    if (!is_byte(values.type())) return;
    const auto* bits = static_cast<const uint8_t*>(values.raw_data());
    const Ints table(bits, bits + kCodes);
    const bool changes_nothing =
        values.type() == source->facts.type && std::ranges::adjacent_find(table, std::greater_equal()) == table.end();
    Builder builder(graph_, node);
    Edge* result = changes_nothing ? builder.add("Identity", {source})
                                   : builder.add("whimbrel.CodeTable", {source},
                                                 {{"table", table}, {"to", static_cast<int64_t>(values.type())}});
    if (const Node* last = node.input(0)->producer) result->producer->absorb(*last);
    graph_.set_output(*result->producer, 0, node.output());
    graph_.erase(node);
  }

 private:
  Graph& graph_;
  const Registry& operators_;
  const Limits limits_;
  Evaluator evaluator_;
  std::unordered_map<const Edge*, Tabulated> known_;
};

}  // namespace

void tabulate_codes(Graph& graph, const Registry& operators) {
  for_each_backwards(graph, [&](Node& node) { quantize_before_concat(graph, node); });
  Tabulator tabulator(graph, operators);
  for (const Node& node : graph.nodes()) tabulator.follow(node);
  for_each_backwards(graph, [&](Node& node) { tabulator.replace(node); });
}

}  // namespace whimbrel
