// Passes that leave out the positions of a sequence that nothing reads, such as padding.
#pragma once

#include "model/graph/graph.h"
#include "ops/registry.h"

namespace whimbrel {

void skip_unread_rows(Graph& graph, const Registry& operators);
void skip_padded_rows(Graph& graph, const Registry& operators);

// What skip_padded_rows has made of a graph: whether all of its attention takes packed rows, and when.
enum class PackedRows { Never, WhenAsked, Always };
PackedRows packed_rows_of(const Graph& graph);

}  // namespace whimbrel
