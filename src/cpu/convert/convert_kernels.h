// The vectorised part of convert.h.
#pragma once

#include <cstdint>

#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

// Converts as many whole vectors as it can, and returns the number of elements done: 0 for a pair of types that has
// no vector form.
int64_t convert_vectors(const void* source, ElementType from, void* target, ElementType to, int64_t count);

}  // namespace whimbrel::cpu
