#include "passes/analysis/exactness.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "model/graph/builder.h"
#include "passes/analysis/edges.h"
#include "passes/analysis/widen_half.h"

namespace whimbrel {
namespace {

// Which elements of a value are free of rounding error, so that the model may compare them for equality.
enum class Exactness { None, Zeros, All };

// The kinds of error in a value that would change the results of the nodes that read it.
struct Demand {
  // The value reaches a discontinuity, such as Floor or a comparison, so its exact elements must stay exact.
  bool exact = false;
  // The value is a graph output, so a count must come out as a whole number.
  bool returned = false;
  bool denormals = false;
  bool half_rounding = false;

  void operator|=(const Demand& other) {
    *this = {exact || other.exact, returned || other.returned, denormals || other.denormals,
             half_rounding || other.half_rounding};
  }
};

// A term of at least this size hides denormal numbers.
constexpr float kSmallestEpsilon = 1e-30F;
// A term of at most this size leaves a zero near enough to 0 for a rounding error to show.
constexpr float kLargestEpsilon = 1e-6F;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

bool is_product(const Node& node) { return is_one_of(node, {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"}); }
bool is_sum(const Node& node) { return is_one_of(node, {"Add", "Sub", "Sum"}); }

bool is_comparison(const Node& node) {
  return is_one_of(node, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
}

bool is_step_function(const Node& node) {
  if (node.op == "Cast" || node.op == "CastLike") {
    const ElementType type = node.output() != nullptr ? node.output()->facts.type : ElementType::Undefined;
    return type == ElementType::Bool || is_integer(type);
  }
  return is_comparison(node) ||
         is_one_of(node, {"Floor", "Ceil", "Round", "Sign", "Mod", "IsInf", "IsNaN", "NonZero", "Unique", "ArgMax",
                          "ArgMin", "Hardmax", "TopK", "ThresholdedRelu", "Shrink"});
}

// Whether the node has a pole at 0 of that input.
bool has_pole(const Node& node, int input) {
  if (node.op == "Pow") return input == 0 && scalar(node.input(1)).value_or(0) < 0;
  return node.op == "Div" ? input == 1 : input == 0 && is_one_of(node, {"Log", "Reciprocal", "ReduceLogSum"});
}

// Counts, masks and box filters: whole numbers, short fractions, or one magnitude.
bool is_round(Constant& constant) {
  if (constant.type() != ElementType::Float32) return true;
  const auto* bytes = static_cast<const std::byte*>(constant.unaligned_data());
  float first = 0;
  bool has_one_magnitude = true;
  bool is_whole = true;
  for (int64_t i = 0; i < constant.size() && (has_one_magnitude || is_whole); ++i) {
    float value = 0;
    std::memcpy(&value, bytes + i * sizeof(float), sizeof(float));
    if (first == 0) first = std::abs(value);
    has_one_magnitude &= value == 0 || std::abs(value) == first;
    is_whole &= value * 256 == std::floor(value * 256);
  }
  return has_one_magnitude || is_whole;
}

class ExactnessAnalysis {
 public:
  ExactnessAnalysis(Graph& graph, const Registry& operators) : graph_(graph), operators_(operators) {}

  // Propagates backwards: given what readers need of the graph's outputs, returns what is needed of its inputs.
  Demand run(const Demand& on_outputs) {
    for (const Node& node : graph_.nodes()) {
      const Exactness exactness = result_of(node);
      for (const Edge* output : node.outputs()) exactness_[output] = exactness;
    }
    for (const Edge* output : graph_.outputs()) demands_[output] |= on_outputs;
    std::vector<Node*> nodes;
    for (Node& node : graph_.nodes()) nodes.push_back(&node);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) visit(**node);
    Demand on_inputs;
    for (const Edge* input : graph_.inputs()) on_inputs |= demands_[input];
    return on_inputs;
  }

 private:
  // A graph input counts as exact, since it may be a mask or a count.
  Exactness of(const Edge* edge) {
    const auto [entry, is_new] = exactness_.try_emplace(edge, Exactness::All);
    if (is_new && edge != nullptr && edge->constant && !is_round(*edge->constant)) entry->second = Exactness::None;
    return entry->second;
  }

  bool only_moves(const Node& node) const {
    const OperatorEntry* entry = operators_.find(node);
    return entry != nullptr && (entry->half_inputs == HalfInputs::Either || entry->is_dynamic);
  }

  Exactness sum_of(const Edge* term, Exactness other) {
    const std::optional<float> number = scalar(term);
    if (other == Exactness::Zeros && number && std::abs(*number) <= kLargestEpsilon) return other;
    const Exactness own = of(term);
    return other == Exactness::Zeros && number ? Exactness::None : std::min(other, own);
  }

  // Weights are looked at only after an exact value, so an ordinary network's are not.
  Exactness product_of(const Node& node) {
    Exactness result = Exactness::All;
    const int factors = node.op == "Einsum" ? node.explicit_inputs() : 2;
    bool has_zeros = false;
    for (int i = 0; i < factors; ++i) {
      const Edge* factor = node.input(i);
      if (factor == nullptr || factor->constant) continue;
      result = std::min(result, of(factor));
      has_zeros |= of(factor) != Exactness::None && (i == 0 || node.op != "Div");
    }
    for (int i = 0; i < factors && result == Exactness::All; ++i) result = std::min(result, of(node.input(i)));
    if (result == Exactness::None && has_zeros && (is_product(node) || node.op == "Mul")) result = Exactness::Zeros;
    return node.input(factors) != nullptr && result != Exactness::None ? sum_of(node.input(factors), result) : result;
  }

  Exactness result_of(const Node& node) {
    if (node.inputs().empty() || !node.subgraphs().empty() || is_step_function(node)) return Exactness::All;
    if (is_product(node) || is_one_of(node, {"Mul", "Div"})) return product_of(node);
    if (is_sum(node)) {
      const bool swaps = node.input(0) != nullptr && node.input(0)->constant && node.explicit_inputs() == 2;
      Exactness result = of(node.input(swaps ? 1 : 0));
      for (int i = 1; i < node.explicit_inputs() && result != Exactness::None; ++i)
        result = sum_of(node.input(swaps ? 0 : i), result);
      return result;
    }
    if (node.op == "Gather" && node.input(0) != nullptr && node.input(0)->constant &&
        !node.input(0)->constant->is_small())
      return Exactness::None;
    if (is_one_of(node, {"Where", "Concat", "Min", "Max"})) {
      Exactness result = Exactness::None;
      for (int i = node.op == "Where" ? 1 : 0; i < node.explicit_inputs(); ++i) {
        if (node.input(i) != nullptr && !node.input(i)->constant) result = std::max(result, of(node.input(i)));
      }
      return std::all_of(node.inputs().begin() + 1, node.inputs().end(), [](auto* in) { return in && in->constant; }) &&
                     node.op == "Where"
                 ? Exactness::All
                 : result;
    }
    if (only_moves(node) || is_one_of(node, {"Cast",
                                             "CastLike",
                                             "Neg",
                                             "Abs",
                                             "Relu",
                                             "LeakyRelu",
                                             "Clip",
                                             "Pow",
                                             "Reciprocal",
                                             "Mean",
                                             "ReduceSum",
                                             "ReduceMax",
                                             "ReduceMin",
                                             "ReduceL1",
                                             "ReduceProd",
                                             "ReduceSumSquare",
                                             "CumSum",
                                             "MaxPool",
                                             "GlobalMaxPool",
                                             "AveragePool",
                                             "Resize",
                                             "Upsample",
                                             "ScatterND",
                                             "ScatterElements",
                                             "ConstantOfShape",
                                             "Range",
                                             "OneHot",
                                             "EyeLike"}))
      return of(node.input(0));
    if (node.op == "BatchNormalization") {
      const auto is_exact = [&](const Edge* input) { return of(input) == Exactness::All; };
      return std::ranges::all_of(node.inputs(), is_exact) ? Exactness::All : Exactness::None;
    }
    const bool keeps_zeros = is_one_of(node, {"Sqrt", "ReduceMean", "GlobalAveragePool", "ReduceL2", "Tanh", "PRelu"});
    return keeps_zeros ? std::min(of(node.input(0)), Exactness::Zeros) : Exactness::None;
  }

  static bool is_tiny_or_variable(const Edge* edge) {
    if (edge == nullptr || !edge->constant) return true;
    const std::optional<float> number = scalar(edge);
    return number && std::abs(*number) < kSmallestEpsilon;
  }

  bool passes_denormals(const Node& node) const {
    if (is_sum(node) || node.op == "Max") return std::ranges::all_of(node.inputs(), is_tiny_or_variable);
    if (node.op == "Clip") return is_tiny_or_variable(node.input(1)) && node.attribute("min", 0.0F) < kSmallestEpsilon;
    if (is_product(node)) return node.op == "Einsum" || is_tiny_or_variable(node.input(2));
    return only_moves(node) || (node.op.starts_with("Reduce") && !node.op.starts_with("ReduceLog")) ||
           node.op.ends_with("Pool") ||
           is_one_of(node, {"Mul", "Div", "Min", "Neg", "Abs", "Relu", "Sqrt", "Cast", "CumSum"});
  }

  Demand demand_on(const Node& node, int input, const Demand& after) {
    const OperatorEntry* entry = operators_.find(node);
    const bool is_exact = of(node.output()) != Exactness::None;
    const bool shows_zero =
        node.op == "Sign" || node.op == "NonZero" ||
        (is_comparison(node) && scalar(node.input(1 - input)) && is_tiny_or_variable(node.input(1 - input))) ||
        (node.op == "Cast" && node.output() != nullptr && node.output()->facts.type == ElementType::Bool);
    const bool is_step = is_step_function(node);
    return {.exact = is_step || has_pole(node, input) || (after.exact && is_exact),
            .returned = after.returned && of(node.output()) == Exactness::All,
            .denormals = shows_zero || has_pole(node, input) || (after.denormals && passes_denormals(node)),
            .half_rounding =
                is_step || (after.half_rounding && entry != nullptr && (entry->is_elementwise || only_moves(node)))};
  }

  void visit(Node& node) {
    Demand after;
    for (const Edge* output : node.outputs()) after |= output != nullptr ? demands_[output] : Demand();
    Demand inside;
    for (Graph* inner : node.subgraphs()) {
      // A loop's outputs are its next inputs.
      const bool repeats = node.op != "If";
      inside |=
          ExactnessAnalysis(*inner, operators_).run(repeats ? Demand{true, after.returned, after.denormals} : after);
    }
    if (node.op == "Shape" || node.op == "Size") return;
    for (int i = 0; i < std::ssize(node.inputs()); ++i) {
      const Edge* input = node.inputs()[i];
      if (input == nullptr || is_integer(input->facts.type) || input->facts.type == ElementType::Bool) continue;
      demands_[input] |= node.subgraphs().empty() ? demand_on(node, i, after) : inside;
    }
    if (is_float(node.output()) && !only_moves(node)) mark(node, after);
  }

  void mark(Node& node, const Demand& demand) {
    const Exactness exactness = of(node.output());
    // Of all rewrites, only Winograd's method spoils a count that is returned as it is.
    if ((demand.exact && exactness != Exactness::None) ||
        (demand.returned && exactness == Exactness::All && node.op == "Conv"))
      node.set(kKeepsExact, 1);
    if (demand.denormals && (passes_denormals(node) || node.op == "Softmax")) node.set(kKeepsDenormals, 1);
    // Rounding would turn an inexact value that is tiny into a zero, which has no sign and cannot divide.
    const bool needs_range = demand.denormals && exactness == Exactness::None;
    if (demand.half_rounding && !needs_range) round_to_half_again(graph_, node);
    if (demand.denormals && is(&node, "Sigmoid")) open_sigmoid(node);
  }

  // Rewrites Sigmoid with Exp, whose kernel can return denormal numbers. Sigmoid's stops at the smallest normal one.
  void open_sigmoid(Node& node) {
    Builder builder(graph_, node);
    Edge* x = node.input(0);
    Edge* small = builder.add("Exp", {builder.add("Neg", {builder.add("Abs", {x})})});
    Edge* one = builder.scalar_like(1, x);
    Edge* top = builder.add("Where", {builder.add("Less", {x, builder.scalar_like(0, x)}), small, one});
    graph_.replace(node.output(), builder.add("Div", {top, builder.add("Add", {small, one})}));
  }

  Graph& graph_;
  const Registry& operators_;
  std::unordered_map<const Edge*, Exactness> exactness_;
  std::unordered_map<const Edge*, Demand> demands_;
};

}  // namespace

void keep_visible_rounding(Graph& graph, const Registry& operators) {
  ExactnessAnalysis(graph, operators).run({.returned = true});
}

}  // namespace whimbrel
