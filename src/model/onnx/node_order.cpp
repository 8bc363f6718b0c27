#include "model/onnx/node_order.h"

#include <unordered_map>
#include <unordered_set>

#include "model/graph/graph.h"

namespace whimbrel {
namespace {

std::vector<std::string_view> names_read_by(const NodeProto& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const std::vector<std::string_view> captured = free_names(*attribute.graph);
    names.insert(names.end(), captured.begin(), captured.end());
  }
  std::erase(names, "");
  return names;
}

}  // namespace

std::vector<std::string_view> free_names(const GraphProto& graph) {
  std::unordered_set<std::string_view> known;
  for (const ValueInfo& input : graph.inputs) known.insert(input.name);
  for (const auto& initializer : graph.initializers) known.insert(initializer.first);
  for (const NodeProto& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());

  std::vector<std::string_view> names;
  const auto note = [&](std::string_view name) {
    if (known.insert(name).second) names.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : names_read_by(node)) note(name);
  }
  for (const ValueInfo& output : graph.outputs) note(output.name);
  return names;
}

std::vector<size_t> running_order(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  producers.reserve(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].outputs) producers.emplace(output, i);
  }

  // Depth first, on a stack of our own: a chain may be a million nodes long.
  enum class Mark : char { New, Open, Placed };
  struct Visit {
    size_t node;
    std::vector<std::string_view> pending;
  };
  std::vector<Mark> marks(nodes.size(), Mark::New);
  std::vector<Visit> stack;
  std::vector<size_t> order;
  const auto open = [&](size_t node) {
    marks[node] = Mark::Open;
    stack.push_back({node, names_read_by(nodes[node])});
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    if (marks[root] == Mark::New) open(root);
    while (!stack.empty()) {
      Visit& visit = stack.back();
      if (visit.pending.empty()) {
        marks[visit.node] = Mark::Placed;
        order.push_back(visit.node);
        stack.pop_back();
        continue;
      }
      const std::string_view name = visit.pending.back();
      visit.pending.pop_back();
      const auto producer = producers.find(name);
      if (producer == producers.end() || marks[producer->second] == Mark::Placed) continue;
      if (marks[producer->second] == Mark::Open) {
        const NodeProto& node = nodes[visit.node];
        fail(ErrorCode::InvalidModel, "{}: the graph has a cycle: the node reads '{}', which depends on its own output",
             Origin{node.name, node.type, static_cast<int64_t>(visit.node)}.label(), name);
      }
      open(producer->second);
    }
  }
  return order;
}

}  // namespace whimbrel
