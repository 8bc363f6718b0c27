#pragma once

#include "whimbrel/session.h"

namespace whimbrel {

/// One node, without a model around it. It has no graph attributes.
struct SingleNode {
  std::string type;
  std::map<std::string, AttributeValue> attributes = {};
  int outputs = 1;
  std::string domain = {};
  /// 0: the newest that the engine knows.
  int opset = 0;
};

/// Runs it once. An input that is None is omitted. The results own their memory.
WHIMBREL_API std::vector<Value> run_node(const SingleNode& node, const std::vector<Value>& inputs,
                                         const SessionOptions& options = {});

}  // namespace whimbrel
