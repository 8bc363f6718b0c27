// Passes that replace several float nodes by one of the engine's own.
#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

void fuse_activations(Graph& graph, const Registry& operators);
void fuse_normalizations(Graph& graph, const Registry& operators);
void fuse_rotary(Graph& graph, const Registry& operators);
void fuse_attention(Graph& graph, const Registry& operators);
void fuse_attention_weights(Graph& graph, const Registry& operators);
void fuse_caches(Graph& graph, const Registry& operators);
void fuse_matmul(Graph& graph, const Registry& operators);
void group_matmuls(Graph& graph, const Registry& operators);
void fuse_conv(Graph& graph, const Registry& operators);
void choose_layout(Graph& graph, const Registry& operators);
void fuse_separable(Graph& graph, const Registry& operators);
void open_instance_norms(Graph& graph, const Registry& operators);
void fuse_reductions(Graph& graph, const Registry& operators);
void fuse_elementwise(Graph& graph, const Registry& operators);

}  // namespace whimbrel
