#pragma once

#include <string_view>
#include <vector>

#include "model/onnx/model.h"

namespace whimbrel {

// The names that a subgraph reads but does not define, each once.
std::vector<std::string_view> free_names(const GraphProto& graph);

// The nodes' indices in an order that can run, which is the file's where that can. Throws InvalidModel for a cycle.
std::vector<size_t> running_order(const std::vector<NodeProto>& nodes);

}  // namespace whimbrel
