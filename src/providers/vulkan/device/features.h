// What a device has beyond Vulkan 1.1, which the kernels use where it is there.
#pragma once

#include <cstdint>
#include <optional>

namespace whimbrel::vulkan {

// A subgroup multiplies float16 [rows, depth] by [depth, columns], and adds that to float32.
struct MatrixShape {
  uint32_t rows;
  uint32_t columns;
  uint32_t depth;
};

enum class DeviceKind { Discrete, Integrated, Software };

struct Features {
  DeviceKind kind = DeviceKind::Integrated;
  // The limits of one group.
  uint32_t most_invocations = 0;
  uint32_t shared_bytes = 0;
  uint32_t subgroup_size = 1;
  bool subgroup_arithmetic = false;
  // These need extensions, so a borrowed device has none of them.
  bool keeps_infinities = false;
  bool integer_dot_products = false;
  bool float16 = false;
  std::optional<MatrixShape> cooperative_matrices = std::nullopt;
};

}  // namespace whimbrel::vulkan
