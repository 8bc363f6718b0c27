#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "model/graph.h"
#include "ops/registry.h"
#include "whimbrel/options.h"

namespace whimbrel {

struct PassOptions {
  const Registry& operators;
  const Limits& limits;
  OptimizationLevel level = OptimizationLevel::All;
  std::vector<std::string> disabled = {};
  // For a graph that is written back to a file, at the Basic level: nodes may only go, or have their inputs replaced.
  bool adds_no_nodes = false;
  bool per_row_quantization = false;
  const StopSource* stop = nullptr;
};

// Checks every node, works out the facts, and makes the graph and its subgraphs faster. At any level it also expands
// the operators that are written as others, and widens half precision.
void optimize(Graph& graph, const PassOptions& options);

// Inner graphs come first, so that the outer one sees which captures they still read.
void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> visit);

// In running order.
std::vector<std::string> optional_pass_names();

// The passes. Each works on one graph, not on those inside it, and may rely on the facts of its edges.
void remove_dead_nodes(Graph& graph, const Registry& operators);
void remove_identities(Graph& graph, const Registry& operators);
void merge_duplicates(Graph& graph, const Registry& operators);
void shorten_shape_arithmetic(Graph& graph, const Registry& operators);
void merge_transposes(Graph& graph, const Registry& operators);
void sink_reshapes(Graph& graph, const Registry& operators);
void split_products(Graph& graph, const Registry& operators);
void simplify_masks(Graph& graph, const Registry& operators);
void fuse_dynamic_quantization(Graph& graph, const Registry& operators);
void fuse_qdq(Graph& graph, const Registry& operators);
void fuse_quantized_epilogues(Graph& graph, const Registry& operators);
void fuse_activations(Graph& graph, const Registry& operators);
void fuse_normalizations(Graph& graph, const Registry& operators);
void fuse_rotary(Graph& graph, const Registry& operators);
void fuse_attention(Graph& graph, const Registry& operators);
void fuse_attention_weights(Graph& graph, const Registry& operators);
void fuse_matmul(Graph& graph, const Registry& operators);
void group_matmuls(Graph& graph, const Registry& operators);
void skip_unread_rows(Graph& graph, const Registry& operators);
void skip_padded_rows(Graph& graph, const Registry& operators);
void fuse_conv(Graph& graph, const Registry& operators);
void choose_layout(Graph& graph, const Registry& operators);
// A channels-last MaxPool between DequantizeLinear and its inverse takes the codes themselves.
void pool_codes(Graph& graph, const Registry& operators);
void fuse_separable(Graph& graph, const Registry& operators);
void open_instance_norms(Graph& graph, const Registry& operators);
void fuse_reductions(Graph& graph, const Registry& operators);
void fuse_elementwise(Graph& graph, const Registry& operators);

// It changes results, so it depends on SessionOptions::per_row_quantization and not on the level.
void quantize_per_row(Graph& graph);

}  // namespace whimbrel
