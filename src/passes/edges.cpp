#include "passes/edges.h"

#include <algorithm>
#include <numeric>

namespace whimbrel {

bool is(const Node* node, std::string_view op) {
  if (node == nullptr || node->op != op || !node->refusal.empty() || node->output() == nullptr) return false;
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

}  // namespace whimbrel
