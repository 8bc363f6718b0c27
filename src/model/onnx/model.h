#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/graph/attribute.h"
#include "whimbrel/model_info.h"

// A model as its file has it: values are names, and nodes are in any order. build_graph() makes it runnable.
namespace whimbrel {

struct GraphProto;

struct AttributeProto {
  std::string name;
  // One of these three holds it.
  Attribute::Content value;
  std::shared_ptr<const GraphProto> graph;
  std::string reference;  // To an attribute of the function around it.
};

struct NodeProto {
  std::string name;
  std::string domain;
  std::string type;
  std::string overload;
  Strings inputs;
  Strings outputs;
  std::vector<AttributeProto> attributes;
};

struct GraphProto {
  std::string name;
  std::string description;
  std::vector<NodeProto> nodes;
  std::vector<std::pair<std::string, ConstantPtr>> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

using Opsets = std::map<std::string, int64_t>;

struct FunctionProto {
  std::string domain;
  std::string name;
  std::string overload;
  Strings inputs;
  Strings outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct Model {
  ModelMetadata metadata;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  // Every tensor in it, wherever it stands.
  std::vector<ConstantPtr> constants;
  // The model file and its external data together.
  int64_t bytes = 0;
};

inline void check_nesting(int64_t depth, const Limits& limits) {
  if (depth <= limits.max_nesting) return;
  fail(ErrorCode::LimitExceeded, "subgraphs and functions nest deeper than the limit of {} (max_nesting)",
       limits.max_nesting);
}

inline void check_node_count(int64_t count, const Limits& limits) {
  if (count <= limits.max_nodes) return;
  fail(ErrorCode::LimitExceeded, "the model has more nodes than the limit of {} (max_nodes)", limits.max_nodes);
}

}  // namespace whimbrel
