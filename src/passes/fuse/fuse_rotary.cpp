#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"
#include "passes/match/pattern.h"

namespace whimbrel {
namespace {

// Whether a Slice takes the columns from `first` to `end` of rows that are `width` long, and all of every other axis.
bool takes_columns(const Node& slice, int64_t first, int64_t end, int64_t width) {
  const std::optional<Ints> axes = ints_argument(slice, "axes", 3);
  const std::optional<Ints> ends = ints_argument(slice, "ends", 2);
  if (axes != Ints{-1} && axes != Ints{slice.input(0)->rank() - 1}) return false;
  if (slice.input(4) != nullptr && constant_ints(slice.input(4)) != Ints{1}) return false;
  return ints_argument(slice, "starts", 1) == Ints{first} && ends && ends->size() == 1 &&
         std::min(ends->front(), width) == end;
}

}  // namespace

void fuse_rotary(Graph& graph, const Registry& /*operators*/) {
  const Pattern x = any();
  const Pattern cos = any();
  const Pattern sin = any();
  const Pattern front = op("Slice", {x});
  const Pattern back = op("Slice", {x});
  const Pattern turned = op("Concat", {op("Neg", {back}), front});

  rewrite(graph, turned * sin + x * cos, [&](const Match& match) -> Edge* {
    Edge* input = match[x];
    if (input->rank() != 4 || !input->facts.shape->back().is_number()) return nullptr;
    const int64_t width = input->facts.shape->back().number();
    const Node& concat = *match.node(turned);
    const auto axis = concat.attribute<int64_t>("axis", 0);
    if (width % 2 != 0 || concat.inputs().size() != 2 || (axis != -1 && axis != 3)) return nullptr;
    if (!takes_columns(*match.node(front), 0, width / 2, width) ||
        !takes_columns(*match.node(back), width / 2, width, width))
      return nullptr;
    for (const Edge* table : {match[cos], match[sin]}) {
      if (table->rank() < 1 || table->rank() > 4 || table->facts.shape->back() != width) return nullptr;
    }
    // The kernel reads the heads where the projection has left them.
    const Node* transpose = made_by(input, "Transpose");
    const bool swaps = transpose != nullptr && input->readers() == 3 && permutation_of(*transpose) == Ints{0, 2, 1, 3};
    Edge* result =
        match.emit("whimbrel.Rotary", {swaps ? transpose->input(0) : input, match[cos], match[sin]}, {{"swap", swaps}});
    if (swaps) result->producer->absorb(*transpose);
    return result;
  });
}

}  // namespace whimbrel
