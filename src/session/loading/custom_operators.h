#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"
#include "whimbrel/session.h"

namespace whimbrel {

// A session's operators: the engine's, and the caller's own.
class SessionOperators {
 public:
  explicit SessionOperators(const SessionOptions& options);

  const Registry& registry() const { return extended_ ? *extended_ : Registry::standard(); }

  // Renames the nodes that the caller's kernels run, so that no pass takes them for the operators that they replace.
  void claim_nodes(Graph& graph) const;

 private:
  std::optional<Registry> extended_;
};

}  // namespace whimbrel
