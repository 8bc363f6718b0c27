#include "providers/vulkan/kernels/tiling.h"

#include <array>

#include "base/rounding.h"

namespace whimbrel::vulkan {
namespace {

// By ProductForm.
using Names = std::array<std::string_view, 3>;
constexpr Names kFloats{"matmul", "conv", "block_matmul"};
constexpr Names kHalves{"half_matmul", "half_conv", "half_block_matmul"};
constexpr Names kCooperative{"cooperative_matmul", "cooperative_conv", "cooperative_block_matmul"};
constexpr Names kIntegers{"integer_matmul", "integer_conv"};
constexpr Names kDots{"dot_matmul", "dot_conv"};
constexpr Names kNarrowFloats{"narrow_matmul", "narrow_conv", "narrow_block_matmul"};
constexpr Names kNarrowIntegers{"narrow_integer_matmul", "narrow_integer_conv"};
constexpr Names kNarrowDots{"narrow_dot_matmul", "narrow_dot_conv"};

// A group is `side` by `side` invocations, each of which sums `quads` by `quads` blocks of four by four.
struct Square {
  uint32_t side;
  uint32_t quads;
};

constexpr std::array kForHardware{Square{16, 2}, Square{8, 2}, Square{8, 1}};
// Software loads an element at a time, at many times the cost of multiplying it, and has the stack for registers.
constexpr std::array kForSoftware{Square{4, 4}, Square{4, 2}};

}  // namespace

Tiling narrow_tiling(const Features& device, ProductForm form, Arithmetic arithmetic) {
  const Names& names = arithmetic != Arithmetic::Codes ? kNarrowFloats
                       : device.integer_dot_products   ? kNarrowDots
                                                       : kNarrowIntegers;
  return {names[static_cast<int>(form)]};
}

std::vector<Tiling> square_tilings(const Features& device, ProductForm form, Arithmetic arithmetic) {
  const bool is_software = device.kind == DeviceKind::Software;
  const auto tiling = [&](const Names& names, uint32_t tile, uint32_t invocations) {
    return Tiling{names[static_cast<int>(form)], tile, {invocations, tile, 16 * invocations / tile, !is_software}};
  };
  if (const auto& matrix = device.cooperative_matrices; matrix && arithmetic == Arithmetic::Halves) {
    Tiling only = tiling(kCooperative, kCooperativeTile, kCooperatingSubgroups * device.subgroup_size);
    only.constants.insert(only.constants.end(), {matrix->rows, matrix->columns, matrix->depth});
    return {only};
  }
  const Names& names = arithmetic == Arithmetic::Floats   ? kFloats
                       : arithmetic == Arithmetic::Halves ? kHalves
                       : device.integer_dot_products      ? kDots
                                                          : kIntegers;
  std::vector<Tiling> all;
  for (const auto [side, quads] : is_software ? std::span<const Square>(kForSoftware) : kForHardware) {
    const uint32_t invocations = side * side;
    // Each invocation brings 16 elements of each factor.
    const size_t shared_bytes = size_t{invocations} * 2 * 16 * (arithmetic == Arithmetic::Halves ? 2 : 4);
    if (invocations > device.most_invocations || shared_bytes > device.shared_bytes) continue;
    all.push_back(tiling(names, 4 * quads * side, invocations));
    all.back().constants.push_back(quads);
  }
  return all;
}

const Tiling& best_tiling(const Features& device, std::span<const Tiling> tilings, int64_t planes, int64_t rows,
                          int64_t columns) {
  // Vulkan does not say how many groups a device runs at once.
  const int64_t at_once = device.kind == DeviceKind::Discrete ? 96 : device.kind == DeviceKind::Integrated ? 16 : 1;
  // What it costs to bring an element into a tile, in multiplications.
  const double loading = device.kind == DeviceKind::Software ? 32 : 8;
  return *std::ranges::min_element(tilings, {}, [&](const Tiling& one) {
    const int64_t groups = std::max(planes * divide_up(rows, one.tile) * divide_up(columns, one.tile), at_once);
    return static_cast<double>(groups * one.tile) * (static_cast<double>(one.tile) + 2 * loading);
  });
}

int64_t narrow_lanes(const Features& device, int64_t depth, bool is_depth_dense) {
  if (device.kind == DeviceKind::Software) return 1;
  return std::clamp<int64_t>(std::bit_floor<uint64_t>(depth / 16), 1, is_depth_dense ? 32 : 8);
}

}  // namespace whimbrel::vulkan
