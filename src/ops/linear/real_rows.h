#pragma once

#include <span>

#include "ops/linear/packed_weights.h"

namespace whimbrel {

// The same as multiply_rows(), but where the node may skip a batch's padding on the
// left, it multiplies only the real rows. A padded row then repeats the first real one, since a later node may divide
// by its norm.
void multiply_real_rows(Call& io, const float* a, int64_t rows, std::span<const WeightProduct> products);

}  // namespace whimbrel
