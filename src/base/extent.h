#pragma once

#include "whimbrel/limits.h"
#include "whimbrel/shape.h"

namespace whimbrel {

// Throws LimitExceeded for a shape that passes max_rank or max_tensor_elements. A size of 0 counts as 1, because an
// empty tensor takes no memory, but its other sizes still bound loops and tables.
void check_extent(const Shape& shape, const Limits& limits);

}  // namespace whimbrel
