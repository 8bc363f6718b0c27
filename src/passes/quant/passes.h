// Passes that turn quantized subgraphs into integer operators.
#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

void fuse_dynamic_quantization(Graph& graph, const Registry& operators);
void tabulate_codes(Graph& graph, const Registry& operators);
void fuse_qdq(Graph& graph, const Registry& operators);
void fuse_quantized_epilogues(Graph& graph, const Registry& operators);
// DequantizeLinear, channels-last MaxPool and QuantizeLinear become one MaxPool on the quantized values.
void pool_codes(Graph& graph, const Registry& operators);

// It changes results, so it depends on SessionOptions::per_row_quantization and not on the level.
void quantize_per_row(Graph& graph);

}  // namespace whimbrel
