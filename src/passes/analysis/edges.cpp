#include "passes/analysis/edges.h"

#include <algorithm>
#include <numeric>

#include "passes/analysis/shape_rule_failed.h"

namespace whimbrel {

bool is(const Node* node, std::string_view op) {
  if (node == nullptr || node->op != op || !node->refusal.empty() || node->output() == nullptr) return false;
  if (node->find(kShapeRuleFailed) != nullptr) return false;
  return node->opset >= 7 || node->find("broadcast") == nullptr;
}

Node* made_by(const Edge* edge, std::string_view op) {
  return edge != nullptr && is(edge->producer, op) && edge->producer->output() == edge ? edge->producer : nullptr;
}

std::optional<float> scalar(const Edge* edge) {
  if (!is_float(edge) || !edge->constant || edge->constant->size() != 1) return std::nullopt;
  return *edge->constant->tensor().data<float>();
}

std::optional<float> scalar_beside(const Edge* edge, const Edge* other) {
  return edge->rank() <= std::max(0, other->rank()) ? scalar(edge) : std::nullopt;
}

std::optional<Ints> constant_ints(const Edge* edge) {
  if (edge == nullptr || !edge->constant) return std::nullopt;
  const Tensor& tensor = edge->constant->tensor();
  if (tensor.type() == ElementType::Int32) return Ints(tensor.data<int32_t>(), tensor.data<int32_t>() + tensor.size());
  if (tensor.type() == ElementType::Int64) return Ints(tensor.data<int64_t>(), tensor.data<int64_t>() + tensor.size());
  return std::nullopt;
}

std::optional<Ints> ints_argument(const Node& node, std::string_view attribute, int input) {
  const Ints* values = node.attribute<Ints>(attribute);
  return values != nullptr ? *values : constant_ints(node.input(input));
}

std::optional<Ints> permutation_of(const Node& transpose) {
  const Ints* given = transpose.attribute<Ints>("perm");
  const int rank = transpose.input(0)->rank();
  if (rank < 0 || (given != nullptr && given->size() != rank)) return std::nullopt;
  Ints reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (given == nullptr) return reversed;
  return std::is_permutation(given->begin(), given->end(), reversed.begin()) ? std::optional(*given) : std::nullopt;
}

bool is_all_true(const Edge* edge) {
  if (edge->facts.type != ElementType::Bool) return false;
  if (edge->constant) return edge->constant->size() == 1 && *edge->constant->tensor().data<bool>();
  const Node* compare = made_by(edge, "GreaterOrEqual");
  if (compare == nullptr || constant_ints(compare->input(1)) != Ints{0}) return false;
  const Edge* positions = compare->input(0);
  while (made_by(positions, "Unsqueeze") != nullptr) positions = positions->producer->input(0);
  const Node* range = made_by(positions, "Range");
  return range != nullptr && constant_ints(range->input(0)) == Ints{0} && constant_ints(range->input(2)) == Ints{1};
}

bool broadcasts_into(const Edge* edge, const Dims& shape) {
  if (edge->rank() < 0 || edge->facts.shape->size() > shape.size()) return false;
  const Dims& own = *edge->facts.shape;
  return std::equal(own.begin(), own.end(), shape.end() - own.size(), [](Dim a, Dim b) { return a == 1 || a == b; });
}

bool is_softmax_of_rows(const Node* node) {
  if (!is(node, "Softmax")) return false;
  const auto axis = node->attribute<int64_t>("axis", node->opset >= 13 ? -1 : 1);
  return axis == -1 || axis == node->input(0)->rank() - 1;
}

}  // namespace whimbrel
