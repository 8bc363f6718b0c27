// Makes one node of the products that share their left factor, such as Q, K and V: it reads that factor once, and the
// threads meet once.
#include <unordered_map>

#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"

namespace whimbrel {
namespace {

// More would hold many results long before they are read, as with the keys of every layer of a decoder.
constexpr size_t kLargestGroup = 3;

bool can_join(const Node& node) {
  if (!is(&node, "whimbrel.MatMul") || !node.input(1)->constant || node.input(1)->rank() != 2) return false;
  return node.input(FusedEpilogue::kResidual) == nullptr && node.attribute<int64_t>("transA", 0) == 0;
}

// The members' other inputs are constants, so the group can stand where the first one does.
void merge(Graph& graph, const std::vector<Node*>& members) {
  Node& group = Builder(graph, *members[0]).node("whimbrel.MatMulGroup", {members[0]->input(0)}, {}, 0);
  for (size_t i = 0; i < members.size(); ++i) {
    Node& member = *members[i];
    for (const int input : {1, FusedEpilogue::kBias, FusedEpilogue::kScale})
      graph.set_input(group, group.inputs().size(), member.input(input));
    for (const Attribute& attribute : member.attributes) {
      if (attribute.name != "transA") group.set(attribute.name + std::to_string(i), attribute.value);
    }
    group.absorb(member);
    graph.set_output(group, i, member.output());
    graph.erase(member);
  }
}

}  // namespace

void group_matmuls(Graph& graph, const Registry& /*operators*/) {
  std::vector<std::vector<Node*>> groups;
  std::unordered_map<const Edge*, size_t> open_group;
  for (Node& node : graph.nodes()) {
    if (!can_join(node)) continue;
    const auto [entry, is_new] = open_group.try_emplace(node.input(0), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&node);
    if (groups[entry->second].size() == kLargestGroup) open_group.erase(entry);
  }
  for (const std::vector<Node*>& members : groups) {
    if (members.size() > 1) merge(graph, members);
  }
}

}  // namespace whimbrel
