#pragma once

#include <optional>
#include <string_view>

#include "model/graph/graph.h"

// Questions that many passes ask of an edge.
namespace whimbrel {

inline bool is_float(const Edge* edge) {
  return edge != nullptr && edge->facts.kind == ValueKind::Tensor && edge->facts.type == ElementType::Float32;
}

// Whether a node is that operator, in a form that passes may reason about: one that the engine accepts, without the
// broadcasting by axis of opsets before 7.
bool is(const Node* node, std::string_view op);

// The node that makes the edge as its first output, if it is that operator.
Node* made_by(const Edge* edge, std::string_view op);

// The value of a float32 constant with one element.
std::optional<float> scalar(const Edge* edge);

// The same, provided that broadcasting it against `other` cannot change the shape of that.
std::optional<float> scalar_beside(const Edge* edge, const Edge* other);

std::optional<Ints> constant_ints(const Edge* edge);

// A list that is an attribute in older opsets and a constant input in newer ones.
std::optional<Ints> ints_argument(const Node& node, std::string_view attribute, int input);

// That of a Transpose, if it is valid and known.
std::optional<Ints> permutation_of(const Node& transpose);

// Whether every element is true in every run: a constant, or positions that are compared with 0.
bool is_all_true(const Edge* edge);

// Whether broadcasting a value against that shape leaves the shape as it is in every run.
bool broadcasts_into(const Edge* edge, const Dims& shape);

bool is_softmax_of_rows(const Node* node);

// Of a node with two inputs.
inline Edge* other_input(const Node& node, const Edge* edge) { return node.input(node.input(0) == edge ? 1 : 0); }

}  // namespace whimbrel
