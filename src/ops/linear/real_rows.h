#pragma once

#include <span>

#include "cpu/gemm/gemm.h"
#include "ops/call.h"

namespace whimbrel {

// cpu::gemm() on dense matrices, which also counts its arithmetic. Where the node may skip a batch's padding on the
// left, it multiplies only the real rows. A padded row then repeats the first real one, since a later node may divide
// by its norm.
void multiply_real_rows(Call& io, const float* a, int64_t rows, std::span<const cpu::Product> products);

}  // namespace whimbrel
