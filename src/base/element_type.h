#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "whimbrel/element_type.h"

namespace whimbrel {

// The name in ONNX's type strings, such as "float" in "tensor(float)".
std::string_view onnx_name(ElementType type);

bool is_floating(ElementType type);
bool is_integer(ElementType type);

inline bool is_half(ElementType type) { return type == ElementType::Float16 || type == ElementType::BFloat16; }

// The bytes of one element. Throws UnsupportedOperator for a packed type, whose elements have no address.
size_t element_size(ElementType type);

// The bytes that `count` elements take. Throws LimitExceeded if that overflows.
size_t storage_bytes(ElementType type, int64_t count);

}  // namespace whimbrel
