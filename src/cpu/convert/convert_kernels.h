// The vectorised part of convert.h.
#pragma once

#include <cstdint>

#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

// Converts as many whole vectors as it can, and returns the number of elements done: 0 for a pair of types that has
// no vector form.
int64_t convert_vectors(const void* source, ElementType from, void* target, ElementType to, int64_t count);

using CastSpan = void (*)(const void* source, void* target, int64_t count);

// Null unless C++ has both types.
CastSpan cast_span(ElementType from, ElementType to);

// Rounds towards zero, and sets the last bit of what is inexact. Rounding that again, to a narrower type, gives what
// rounding the double would.
void round_to_odd(const double* source, float* target, int64_t count);

}  // namespace whimbrel::cpu
