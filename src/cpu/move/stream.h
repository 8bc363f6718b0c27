#pragma once

#include <cstdint>

namespace whimbrel::cpu {

// Copies to memory that nothing reads soon. Where it can, it writes past the caches, which spares reading the target
// first.
void stream_floats(const float* source, float* target, int64_t count);

}  // namespace whimbrel::cpu
