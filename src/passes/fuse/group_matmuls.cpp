// Makes one node of the products that share their left factor, such as Q, K and V: it reads that factor once, and the
// threads meet once.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/quant/block_matmul.h"
#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"

namespace whimbrel {
namespace {

// More would hold many results long before they are read, as with the keys of every layer of a decoder.
constexpr size_t kLargestGroup = 3;

bool can_join(const Node& node) {
  if (is(&node, kBlockMatMul)) {
    const auto is_fixed = [](const Edge* edge) { return edge == nullptr || edge->constant; };
    return node.input(FusedEpilogue::kResidual) == nullptr &&
           std::all_of(node.inputs().begin() + 1, node.inputs().end(), is_fixed);
  }
  if (!is(&node, "whimbrel.MatMul") || !node.input(1)->constant || node.input(1)->rank() != 2) return false;
  return node.input(FusedEpilogue::kResidual) == nullptr && node.attribute<int64_t>("transA", 0) == 0;
}

// The attributes that all members of a group must share.
constexpr std::array<std::string_view, 7> kShared{
    "transA", "K", "bits", "block_size", "accuracy_level", "layout", "weight_prepacked"};

// Products can join if this is the same.
using GroupKey = std::tuple<const Edge*, std::string, Ints>;

GroupKey key_of(const Node& node) {
  Ints numbers;
  for (const std::string_view name : kShared) numbers.push_back(node.attribute<int64_t>(name, -1));
  return {node.input(0), node.op, numbers};
}

// The members' other inputs are constants, so the group can stand where the first one does.
void merge(Graph& graph, const std::vector<Node*>& members) {
  const bool has_blocks = is(members[0], kBlockMatMul);
  Node& group = Builder(graph, *members[0])
                    .node(has_blocks ? kBlockMatMulGroup : "whimbrel.MatMulGroup", {members[0]->input(0)}, {}, 0);
  for (size_t i = 0; i < members.size(); ++i) {
    Node& member = *members[i];
    for (int input = 1; input <= (has_blocks ? kBlockMemberInputs + 1 : FusedEpilogue::kScale); ++input) {
      if (input != FusedEpilogue::kResidual) graph.set_input(group, group.inputs().size(), member.input(input));
    }
    for (const Attribute& attribute : member.attributes) {
      if (std::ranges::count(kShared, attribute.name) == 0) {
        group.set(attribute.name + std::to_string(i), attribute.value);
      } else if (has_blocks) {
        group.set(attribute.name, attribute.value);
      }
    }
    group.absorb(member);
    graph.set_output(group, i, member.output());
    graph.erase(member);
  }
}

}  // namespace

void group_matmuls(Graph& graph, const Registry& /*operators*/) {
  std::vector<std::vector<Node*>> groups;
  std::map<GroupKey, size_t> open_group;
  for (Node& node : graph.nodes()) {
    if (!can_join(node)) continue;
    const auto [entry, is_new] = open_group.try_emplace(key_of(node), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&node);
    if (groups[entry->second].size() == kLargestGroup) open_group.erase(entry);
  }
  for (const std::vector<Node*>& members : groups) {
    if (members.size() > 1) merge(graph, members);
  }
}

}  // namespace whimbrel
