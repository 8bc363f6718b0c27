// The block formats of GGUF files, as ONNX's DequantizePacked defines them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace whimbrel::cpu {

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  // Element `index` of a block.
  float (*decode)(const uint8_t* block, int index);
};

std::span<const BlockFormat> gguf_formats();

}  // namespace whimbrel::cpu
