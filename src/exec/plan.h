#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/threads/denormals.h"
#include "exec/provider.h"
#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

// Set in the random stream of a node with a `seed` attribute, which repeats even when the run has no seed.
constexpr uint64_t kOwnSeed = 1;

// Names a value of a plan: a variable from 0 up, a constant below kNoValue, or an omitted input or output.
using ValueId = int32_t;
constexpr ValueId kNoValue = -1;
constexpr ValueId constant_id(size_t index) { return kNoValue - 1 - static_cast<ValueId>(index); }
constexpr size_t constant_index(ValueId id) { return static_cast<size_t>(kNoValue - 1 - id); }

// A node with its operator made and its weights packed.
struct Step {
  // Null if the engine cannot run it.
  std::unique_ptr<const Operator> op;
  const OperatorEntry* entry = nullptr;
  std::string op_name;
  std::vector<std::shared_ptr<const Origin>> origins;
  // The last `captures` inputs are those that its subgraphs capture.
  std::vector<ValueId> inputs;
  int captures = 0;
  std::vector<ValueId> outputs;
  // What the engine lacks for it and for its subgraphs: the operator, and the node.
  std::vector<std::pair<std::string, std::string>> unsupported;
  // Pairs of an output and an input that may be the same memory: see OperatorEntry::updates_cache().
  std::vector<std::pair<int, int>> cache_updates;
  uint64_t random_stream = 0;
  Denormals denormals = Denormals::KernelDecides;
  Precision precision = Precision::Float32;
  Placement placement;
};

// A graph that is ready to run. It is immutable, so any number of runs may share it.
struct Plan {
  std::vector<Step> steps;
  std::vector<Value> constants;
  ValueId variables = 0;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  // For a subgraph: the node that owns it.
  int64_t owner_index = -1;
  std::string owner_attribute;
};

}  // namespace whimbrel
