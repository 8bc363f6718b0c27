#pragma once

#include <array>

#include "cpu/attention/attention.h"
#include "ops/operator.h"

namespace whimbrel {

// The inputs of whimbrel.Attention that follow Q, K and V.
namespace fused_attention {
inline constexpr int kMask = 3;
inline constexpr int kKeep = 4;
inline constexpr int kRanges = 5;
inline constexpr int kPastKeys = 6;
inline constexpr int kPastValues = 7;
// Outputs.
inline constexpr int kPresentKeys = 2;
inline constexpr int kPresentValues = 3;
}  // namespace fused_attention

// What a whimbrel.Attention node has parsed.
struct AttentionSpec {
  // The permutations that bring Q, K, V and the result to [batch, head, row, column]. Empty for none.
  std::array<Ints, 3> orders;
  Ints inverse_output_order;
  // The query heads that share each head of K and V.
  int64_t repeats;
  // The scale and the meaning of the masks. Its sizes and views are not set.
  cpu::Attention settings;
};

}  // namespace whimbrel
