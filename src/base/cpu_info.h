#pragma once

#include <cstddef>

namespace whimbrel {

// Avx2 includes FMA and F16C; Avx512 includes F, BW, DQ and VL.
enum class CpuLevel { Portable, Avx2, Avx512 };

// The best that this CPU has.
CpuLevel detected_cpu_level();

// The same, capped by WHIMBREL_CPU. Throws InvalidArgument if that names no level.
CpuLevel cpu_level();

// Whether a level's vectors have dot products of bytes on this CPU: AVX512-VNNI, AVX-VNNI, or NEON's for Portable.
// WHIMBREL_CPU=avx2 and WHIMBREL_CPU=portable mean that level without them.
bool level_has_dot_products(CpuLevel level);

bool cpu_has_avx512_bf16();

// Bytes of data cache: a core's own, and the shared last level.
struct CacheSizes {
  size_t l1;
  size_t l2;
  size_t l3;
};

const CacheSizes& cache_sizes();

}  // namespace whimbrel
