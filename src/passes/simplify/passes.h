// Passes that remove or reorder nodes, mostly to bring a graph into the forms that fusions look for.
#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

void remove_dead_nodes(Graph& graph, const Registry& operators);
void remove_identities(Graph& graph, const Registry& operators);
void merge_duplicates(Graph& graph, const Registry& operators);
void shorten_shape_arithmetic(Graph& graph, const Registry& operators);
void merge_transposes(Graph& graph, const Registry& operators);
void sink_reshapes(Graph& graph, const Registry& operators);
void split_products(Graph& graph, const Registry& operators);
void simplify_masks(Graph& graph, const Registry& operators);

}  // namespace whimbrel
