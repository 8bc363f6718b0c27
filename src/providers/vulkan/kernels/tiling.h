// Which shader computes a product, and in what tiles: a matter of the device's properties and the product's sizes.
#pragma once

#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {

enum class ProductForm { Matrices, Convolution, Blocks };
enum class Arithmetic { Floats, Halves, Codes };

struct Tiling {
  std::string_view shader;
  // The rows and columns of a group's tile, or 0 for narrow_product.comp.
  int64_t tile = 0;
  // Those that follow the constants of product.glsl.
  std::vector<uint32_t> constants = {};
};

Tiling narrow_tiling(const Features& device, ProductForm form, Arithmetic arithmetic);

// All that the device has room for, the largest first.
std::vector<Tiling> square_tilings(const Features& device, ProductForm form, Arithmetic arithmetic);

// The one of those that should be fastest for so many matrices of results.
const Tiling& best_tiling(const Features& device, std::span<const Tiling> tilings, int64_t planes, int64_t rows,
                          int64_t columns);

// The invocations that share each of a narrow product's sums.
int64_t narrow_lanes(const Features& device, int64_t depth, bool is_depth_dense);

}  // namespace whimbrel::vulkan
