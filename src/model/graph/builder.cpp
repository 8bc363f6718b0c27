#include "model/graph/builder.h"

namespace whimbrel {

Node& Builder::node(std::string op, const std::vector<Edge*>& inputs, std::vector<Attribute> attributes, int outputs) {
  std::vector<Edge*> results(outputs);
  for (Edge*& result : results) result = graph_.add_edge();
  Node& node = graph_.insert(&anchor_, std::move(op), inputs, results);
  if (node.op.find('.') != std::string::npos) node.opset = 1;
  node.attributes = std::move(attributes);
  node.absorb(anchor_);
  return node;
}

Edge* Builder::add(std::string op, const std::vector<Edge*>& inputs, std::vector<Attribute> attributes) {
  return node(std::move(op), inputs, std::move(attributes), 1).output();
}

Edge* Builder::constant(Tensor tensor) { return graph_.add_constant(std::make_shared<Constant>(std::move(tensor))); }

Edge* Builder::ints(const Ints& values) {
  return constant(Tensor::from({static_cast<int64_t>(values.size())}, values));
}

Edge* Builder::scalar_like(double value, Edge* like) {
  if (like->facts.type == ElementType::Float32) return constant(Tensor::from<float>({}, {static_cast<float>(value)}));
  return add("CastLike", {constant(Tensor::from<double>({}, {value})), like});
}

}  // namespace whimbrel
