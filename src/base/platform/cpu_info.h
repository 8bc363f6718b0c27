#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace whimbrel {

// Avx2 includes FMA and F16C; Avx512 includes F, BW, DQ and VL.
enum class CpuLevel { Portable, Avx2, Avx512 };

// The best that this CPU has.
CpuLevel detected_cpu_level();

// The same, capped by WHIMBREL_CPU. Throws InvalidArgument if that names no level.
CpuLevel cpu_level();

enum class CpuFeature { Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Bf16, Amx, Neon, NeonDot, NeonI8mm, NeonBf16 };

// A set of them: what a CPU has, or what a kernel needs.
class CpuFeatures {
 public:
  constexpr CpuFeatures(std::initializer_list<CpuFeature> features = {}) {
    for (const CpuFeature feature : features) add_if(feature, true);
  }

  constexpr void add_if(CpuFeature feature, bool condition) {
    bits_ |= static_cast<uint32_t>(condition) << static_cast<int>(feature);
  }
  constexpr bool has_all(CpuFeatures others) const { return (others.bits_ & ~bits_) == 0; }
  constexpr bool has_any(CpuFeatures others) const { return (others.bits_ & bits_) != 0; }
  constexpr CpuFeatures only(CpuFeatures others) const {
    others.bits_ &= bits_;
    return others;
  }

 private:
  uint32_t bits_ = 0;
};

// All that this CPU has.
CpuFeatures detected_cpu_features();

// The same, capped by WHIMBREL_CPU. Its values avx2 and portable mean that level without extensions, and avx512 leaves
// out AMX.
CpuFeatures cpu_features();

// Asks the system, the first time, to let this process use AMX. On Linux that enlarges every signal frame, and is
// refused if a thread's alternate signal stack is too small for those.
bool request_amx();

// Bytes of data cache: a core's own, and the shared last level.
struct CacheSizes {
  size_t l1;
  size_t l2;
  size_t l3;
};

const CacheSizes& cache_sizes();

}  // namespace whimbrel
