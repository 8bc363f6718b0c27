#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace whimbrel::vulkan {

#include "providers/vulkan/shaders/codes.inc"

// What every device that the provider takes must allow a shader.
constexpr uint32_t kMostBindings = 8;
constexpr uint32_t kPushWords = 32;

// A shader and its specialization constants: one pipeline. A kernel has only a few, whatever the sizes of its tensors.
struct Program {
  std::string_view shader;  // A literal.
  std::vector<uint32_t> constants = {};

  auto operator<=>(const Program&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 misreads it.
};

inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }

// SPIR-V. It is empty for a shader that the build's compiler was too old for.
std::span<const uint32_t> shader_code(std::string_view name);

}  // namespace whimbrel::vulkan
