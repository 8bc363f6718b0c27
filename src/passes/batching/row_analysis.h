#pragma once

#include "ops/registry.h"
#include "passes/batching/verdict.h"

namespace whimbrel {

// Both take a graph that is fresh from build_graph(), and use it up.
RowVerdict analyse_rows(Graph& graph, const RowQuestion& question, const Registry& operators, const Limits& limits);
// Whether a dynamic quantizer takes its range from more than one row.
bool shares_quantization_range(Graph& graph, bool per_row_quantization, const Registry& operators,
                               const Limits& limits);

}  // namespace whimbrel
