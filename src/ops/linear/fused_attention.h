#pragma once

// The inputs of whimbrel.Attention that follow Q, K and V.
namespace whimbrel::fused_attention {

inline constexpr int kMask = 3;
inline constexpr int kKeep = 4;
inline constexpr int kRanges = 5;

}  // namespace whimbrel::fused_attention
