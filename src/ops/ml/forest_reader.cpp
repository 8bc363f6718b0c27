#include "ops/ml/forest_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "cpu/convert/convert.h"
#include "ops/ml/scores.h"

namespace whimbrel {
namespace {

using cpu::Forest;

// In the order of TreeEnsemble's numbers.
constexpr std::array<std::pair<std::string_view, uint32_t>, 7> kModes{{
    {"BRANCH_LEQ", Forest::kLess | Forest::kEqual},
    {"BRANCH_LT", Forest::kLess},
    {"BRANCH_GTE", Forest::kGreater | Forest::kEqual},
    {"BRANCH_GT", Forest::kGreater},
    {"BRANCH_EQ", Forest::kEqual},
    {"BRANCH_NEQ", Forest::kLess | Forest::kGreater | Forest::kMissing},
    {"BRANCH_MEMBER", Forest::kEqual},
}};
constexpr size_t kMember = 6;

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  cpu::convert(tensor.raw_data(), tensor.type(), values.data(), ElementType::Float64, tensor.size(), Compute());
  return values;
}

template <class List>
List sized(List list, std::string_view name, size_t count) {
  expect_values(name, list.size(), count);
  return list;
}

Ints read_ints(Attributes& attributes, const std::string& name, size_t count) {
  return sized(attributes.get<Ints>(name, {}), name, count);
}

Ints read_missing_tracks(Attributes& attributes, size_t count) {
  constexpr std::string_view kName = "nodes_missing_value_tracks_true";
  Ints tracks = attributes.get<Ints>(kName, {});
  return tracks.empty() ? Ints(count) : sized(std::move(tracks), kName, count);
}

uint32_t checked_index(int64_t index, int64_t count, std::string_view what) {
  if (index < 0 || index >= count)
    fail(ErrorCode::InvalidModel, "{} {} is out of range: there are {}", what, index, count);
  return static_cast<uint32_t>(index);
}

Forest::Node branch(size_t mode, int64_t missing_passes, int64_t feature, double threshold, uint32_t no, uint32_t yes) {
  return {threshold,
          checked_index(feature, INT32_MAX, "feature"),
          kModes[mode].second | (missing_passes != 0 ? Forest::kMissing : 0),
          {no, yes}};
}

Forest::Node leaf(size_t index) { return {.children = {static_cast<uint32_t>(index), static_cast<uint32_t>(index)}}; }

// Returns the nodes without a parent. A branch that led back to itself or above would never end a walk.
std::vector<uint32_t> check_acyclic(const Forest& forest) {
  const auto is_branch = [&](uint32_t node) { return forest.nodes[node].passes != 0; };
  std::vector<int> parents(forest.nodes.size());
  for (uint32_t node = 0; node < forest.nodes.size(); ++node) {
    for (const uint32_t child : forest.nodes[node].children) parents[child] += is_branch(node) ? 1 : 0;
  }
  std::vector<uint32_t> orphans;
  for (uint32_t node = 0; node < parents.size(); ++node) {
    if (parents[node] == 0) orphans.push_back(node);
  }
  std::vector<uint32_t> order = orphans;
  for (size_t next = 0; next < order.size(); ++next) {
    for (const uint32_t child : forest.nodes[order[next]].children) {
      if (is_branch(order[next]) && --parents[child] == 0) order.push_back(child);
    }
  }
  if (order.size() != forest.nodes.size()) fail(ErrorCode::InvalidModel, "a tree has a cycle");
  return orphans;
}

void set_votes(Forest& forest, const std::vector<uint32_t>& leaves, const Ints& targets,
               const std::vector<double>& weights) {
  forest.first_vote.assign(forest.nodes.size() + 1, 0);
  for (const uint32_t node : leaves) ++forest.first_vote[node];
  std::partial_sum(forest.first_vote.begin(), forest.first_vote.end(), forest.first_vote.begin());
  forest.votes.resize(leaves.size());
  for (size_t i = leaves.size(); i-- > 0;) {
    forest.votes[--forest.first_vote[leaves[i]]] = {weights[i], checked_index(targets[i], forest.targets, "target")};
  }
}

// With one target, ONNX Runtime reads one weight of each leaf. Converters rely on that, and list it once for each
// class.
void keep_first_votes(const Forest& forest, std::vector<uint32_t>& leaves, Ints& targets,
                      std::vector<double>& weights) {
  std::vector<bool> has_voted(forest.nodes.size());
  size_t kept = 0;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (has_voted[leaves[i]]) continue;
    has_voted[leaves[i]] = true;
    leaves[kept] = leaves[i];
    targets[kept] = targets[i];
    weights[kept++] = weights[i];
  }
  leaves.resize(kept);
  targets.resize(kept);
  weights.resize(kept);
}

size_t mode_named(const std::string& name) {
  const auto* mode =
      std::find_if(kModes.begin(), kModes.begin() + kMember, [&](const auto& known) { return known.first == name; });
  if (mode == kModes.begin() + kMember)
    fail(ErrorCode::InvalidModel, "attribute 'nodes_modes' holds '{}', which is no mode", name);
  return mode - kModes.begin();
}

// Finds a node by the numbers of its tree and of itself.
class NodeFinder {
 public:
  NodeFinder(const Ints& trees, const Ints& ids) {
    for (size_t i = 0; i < trees.size(); ++i) entries_.push_back({trees[i], ids[i], static_cast<int64_t>(i)});
    if (!std::is_sorted(entries_.begin(), entries_.end())) std::sort(entries_.begin(), entries_.end());
  }

  uint32_t operator()(int64_t tree, int64_t id) const {
    const auto found = std::lower_bound(entries_.begin(), entries_.end(), std::array<int64_t, 3>{tree, id, 0});
    if (found == entries_.end() || (*found)[0] != tree || (*found)[1] != id)
      fail(ErrorCode::InvalidModel, "tree {} has no node {}", tree, id);
    return static_cast<uint32_t>((*found)[2]);
  }

 private:
  std::vector<std::array<int64_t, 3>> entries_;
};

}  // namespace

std::vector<double> read_numbers(Attributes& attributes, const std::string& name) {
  const Floats narrow = attributes.get<Floats>(name, {});
  const std::optional<Tensor> wide = attributes.find<Tensor>(name + "_as_tensor");
  return wide ? to_doubles(*wide) : std::vector<double>(narrow.begin(), narrow.end());
}

Forest read_listed_forest(Attributes& attributes, const std::string& prefix, int64_t targets) {
  attributes.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  const auto trees = attributes.require<Ints>("nodes_treeids");
  const size_t count = trees.size();
  const NodeFinder find(trees, read_ints(attributes, "nodes_nodeids", count));
  const Ints features = read_ints(attributes, "nodes_featureids", count);
  const Ints yes = read_ints(attributes, "nodes_truenodeids", count);
  const Ints no = read_ints(attributes, "nodes_falsenodeids", count);
  const Ints tracks = read_missing_tracks(attributes, count);
  const Strings modes = sized(attributes.require<Strings>("nodes_modes"), "nodes_modes", count);
  const std::vector<double> thresholds = sized(read_numbers(attributes, "nodes_values"), "nodes_values", count);

  Forest forest{.targets = targets};
  forest.nodes.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    forest.nodes.push_back(modes[i] == "LEAF" ? leaf(i)
                                              : branch(mode_named(modes[i]), tracks[i], features[i], thresholds[i],
                                                       find(trees[i], no[i]), find(trees[i], yes[i])));
  }
  std::map<int64_t, uint32_t> roots;
  for (const uint32_t node : check_acyclic(forest)) roots.emplace(trees[node], node);
  for (const auto& root : roots) forest.roots.push_back(root.second);

  std::vector<double> weights = read_numbers(attributes, prefix + "weights");
  const Ints vote_trees = read_ints(attributes, prefix + "treeids", weights.size());
  const Ints vote_nodes = read_ints(attributes, prefix + "nodeids", weights.size());
  std::vector<uint32_t> leaves;
  for (size_t i = 0; i < weights.size(); ++i) leaves.push_back(find(vote_trees[i], vote_nodes[i]));
  Ints ids = read_ints(attributes, prefix + "ids", weights.size());
  if (targets == 1) keep_first_votes(forest, leaves, ids, weights);
  set_votes(forest, leaves, ids, weights);
  return forest;
}

Forest read_indexed_forest(Attributes& attributes, int64_t targets) {
  attributes.ignore({"nodes_hitrates"});
  const std::vector<double> splits = to_doubles(attributes.require<Tensor>("nodes_splits"));
  const std::vector<double> weights = to_doubles(attributes.require<Tensor>("leaf_weights"));
  const size_t count = splits.size();
  const std::vector<double> modes = sized(to_doubles(attributes.require<Tensor>("nodes_modes")), "nodes_modes", count);
  const Ints features = read_ints(attributes, "nodes_featureids", count);
  const Ints tracks = read_missing_tracks(attributes, count);
  // The leaves come after the branches.
  const auto read_children = [&](const std::string& side) {
    const Ints ids = read_ints(attributes, "nodes_" + side + "nodeids", count);
    const Ints is_leaf = read_ints(attributes, "nodes_" + side + "leafs", count);
    std::vector<uint32_t> children;
    for (size_t i = 0; i < count; ++i) {
      children.push_back(is_leaf[i] != 0 ? count + checked_index(ids[i], std::ssize(weights), "leaf")
                                         : checked_index(ids[i], std::ssize(splits), "node"));
    }
    return children;
  };
  const std::vector<uint32_t> no = read_children("false");
  const std::vector<uint32_t> yes = read_children("true");

  Forest forest{.targets = targets};
  for (size_t i = 0; i < count; ++i) {
    if (!(modes[i] >= 0 && modes[i] <= kMember))
      fail(ErrorCode::InvalidModel, "attribute 'nodes_modes' holds {}, which is no mode", modes[i]);
    forest.nodes.push_back(branch(static_cast<size_t>(modes[i]), tracks[i], features[i], splits[i], no[i], yes[i]));
  }
  std::vector<uint32_t> leaves;
  while (leaves.size() < weights.size()) {
    leaves.push_back(forest.nodes.size());
    forest.nodes.push_back(leaf(leaves.back()));
  }

  // A test for membership of a set becomes a chain of tests for equality. A NaN ends each set.
  const std::optional<Tensor> sets = attributes.find<Tensor>("membership_values");
  const std::vector<double> members = sets ? to_doubles(*sets) : std::vector<double>();
  auto member = members.begin();
  for (size_t i = 0; i < count; ++i) {
    if (modes[i] != kMember) continue;
    forest.nodes[i].threshold = NAN;
    forest.nodes[i].passes = Forest::kEqual;
    for (; member != members.end() && !std::isnan(*member); ++member) {
      const auto added = static_cast<uint32_t>(forest.nodes.size());
      forest.nodes.push_back(branch(kMember, tracks[i], features[i], *member, forest.nodes[i].children[0], yes[i]));
      forest.nodes[i].children[0] = added;
    }
    if (member != members.end()) ++member;
  }

  check_acyclic(forest);
  for (const int64_t root : attributes.require<Ints>("tree_roots"))
    forest.roots.push_back(checked_index(root, std::ssize(splits), "root"));
  set_votes(forest, leaves, read_ints(attributes, "leaf_targetids", weights.size()), weights);
  return forest;
}

}  // namespace whimbrel
