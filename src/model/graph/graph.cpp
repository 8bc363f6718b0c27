#include "model/graph/graph.h"

#include <algorithm>

namespace whimbrel {

std::string Origin::label() const {
  return name.empty() ? fmt::format("node #{} ({})", index, op) : fmt::format("node '{}' ({})", name, op);
}

const Attribute* Node::find(std::string_view name) const {
  for (const Attribute& attribute : attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

void Node::set(std::string_view name, Attribute::Content value) {
  std::erase_if(attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  attributes.push_back({std::string(name), std::move(value)});
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    if (const auto* graph = std::get_if<GraphPtr>(&attribute.value)) graphs.push_back(graph->get());
  }
  return graphs;
}

bool Node::is_unread() const {
  return std::all_of(outputs_.begin(), outputs_.end(),
                     [](const Edge* edge) { return edge == nullptr || edge->readers() == 0; });
}

void Node::absorb(const Node& other) {
  for (const auto& origin : other.origins) {
    if (std::find(origins.begin(), origins.end(), origin) == origins.end()) origins.push_back(origin);
  }
  for (const std::string_view mark : {kKeepsExact, kKeepsDenormals}) {
    if (other.find(mark) != nullptr) set(mark, 1);
  }
}

Edge* Graph::add_edge(std::string name) {
  Edge& edge = edges_.emplace_back();
  edge.name = std::move(name);
  return &edge;
}

Edge* Graph::add_constant(ConstantPtr constant, std::string name) {
  Edge* edge = add_edge(std::move(name));
  make_constant(edge, std::move(constant));
  return edge;
}

void Graph::make_constant(Edge* edge, ConstantPtr constant) {
  if (Node* producer = std::exchange(edge->producer, nullptr)) {
    std::replace(producer->outputs_.begin(), producer->outputs_.end(), edge, static_cast<Edge*>(nullptr));
  }
  edge->facts = {ValueKind::Tensor, constant->type(), to_dims(constant->shape())};
  if (!constant->has_no_data()) edge->constant = std::move(constant);
}

void Graph::add_output(Edge* edge) {
  outputs_.push_back(edge);
  ++edge->output_uses;
}

Node& Graph::insert(Node* successor, std::string op, const std::vector<Edge*>& inputs,
                    const std::vector<Edge*>& outputs) {
  const auto position = nodes_.emplace(successor == nullptr ? nodes_.end() : successor->position_);
  Node& node = *position;
  node.position_ = position;
  node.op = std::move(op);
  for (size_t i = 0; i < inputs.size(); ++i) set_input(node, i, inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) set_output(node, i, outputs[i]);
  return node;
}

void Graph::erase(Node& node) {
  for (size_t i = 0; i < node.inputs_.size(); ++i) {
    Edge* edge = node.inputs_[i];
    unlink(node, i);
    // A weight goes as soon as its last reader does.
    if (edge != nullptr && edge->readers() == 0) edge->constant.reset();
  }
  for (size_t i = 0; i < node.outputs_.size(); ++i) set_output(node, i, nullptr);
  nodes_.erase(node.position_);
}

void Graph::unlink(Node& node, size_t index) {
  Edge* edge = std::exchange(node.inputs_[index], nullptr);
  if (edge == nullptr) return;
  const size_t position = node.use_positions_[index];
  const Use last = edge->uses.back();
  edge->uses[position] = last;
  last.node->use_positions_[last.index] = position;
  edge->uses.pop_back();
}

void Graph::set_input(Node& node, size_t index, Edge* edge) {
  if (index >= node.inputs_.size()) {
    node.inputs_.resize(index + 1);
    node.use_positions_.resize(index + 1);
  }
  unlink(node, index);
  if (edge == nullptr) return;
  node.use_positions_[index] = edge->uses.size();
  edge->uses.push_back({&node, static_cast<int>(index)});
  node.inputs_[index] = edge;
}

void Graph::set_output(Node& node, size_t index, Edge* edge) {
  if (index >= node.outputs_.size()) node.outputs_.resize(index + 1);
  Edge* old = std::exchange(node.outputs_[index], edge);
  if (old != nullptr && old->producer == &node) old->producer = nullptr;
  if (edge != nullptr) edge->producer = &node;
}

void Graph::replace(Edge* from, Edge* to) {
  if (from == to) return;
  if (to->facts.kind == ValueKind::None) to->facts = from->facts;
  while (!from->uses.empty()) {
    const Use use = from->uses.back();
    set_input(*use.node, use.index, to);
  }
  if (from->output_uses > 0) std::replace(outputs_.begin(), outputs_.end(), from, to);
  to->output_uses += std::exchange(from->output_uses, 0);
}

void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> visit) {
  for (const Node& node : graph.nodes()) {
    for (Graph* inner : node.subgraphs()) for_each_graph(*inner, visit);
  }
  visit(graph);
}

}  // namespace whimbrel
