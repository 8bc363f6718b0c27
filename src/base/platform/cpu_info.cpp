#include "base/platform/cpu_info.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "base/fail.h"
#include "base/once.h"
#include "base/platform/process.h"
#include "whimbrel/version.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace whimbrel {
namespace {

constexpr std::array<std::string_view, 3> kLevelNames{"portable", "avx2", "avx512"};

std::optional<CpuLevel> requested_level() {
  const char* request = std::getenv("WHIMBREL_CPU");
  if (request == nullptr || *request == '\0') return std::nullopt;
  const auto* name = std::find(kLevelNames.begin(), kLevelNames.end(), request);
  if (name == kLevelNames.end()) {
    fail(ErrorCode::InvalidArgument, "WHIMBREL_CPU is '{}', but must be portable, avx2 or avx512", request);
  }
  return static_cast<CpuLevel>(name - kLevelNames.begin());
}

#if defined(__x86_64__)
// Older compilers have no names for these features.
bool has_f16c() {
  std::array<unsigned, 4> r{};
  return __get_cpuid(1, &r[0], &r[1], &r[2], &r[3]) != 0 && (r[2] & bit_F16C) != 0;
}

bool has_leaf_7_1_bit(int bit) {
  std::array<unsigned, 4> r{};
  return __get_cpuid_count(7, 1, &r[0], &r[1], &r[2], &r[3]) != 0 && (r[0] >> bit & 1) != 0;
}

// The tiles with both kinds of products, and a system that saves their state. Call it only on a CPU with AVX.
bool has_amx() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr unsigned kTileState = 3U << 17;
  std::array<unsigned, 4> r{};
  if (__get_cpuid_count(7, 0, &r[0], &r[1], &r[2], &r[3]) == 0 || (~r[3] & kBf16TileAndInt8) != 0) return false;
  asm volatile("xgetbv" : "=a"(r[0]), "=d"(r[3]) : "c"(0));
  return (~r[0] & kTileState) == 0;
}
#endif

}  // namespace

CpuFeatures detected_cpu_features() {
  using enum CpuFeature;
  CpuFeatures found;
#if defined(__x86_64__)
  constexpr int kAvxVnniBit = 4;
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  found.add_if(Avx2, avx2);
  found.add_if(AvxVnni, avx2 && has_leaf_7_1_bit(kAvxVnniBit));
  found.add_if(Avx512, avx512);
  found.add_if(Avx512Vnni, avx512 && __builtin_cpu_supports("avx512vnni"));
  found.add_if(Avx512Bf16, avx512 && __builtin_cpu_supports("avx512bf16"));
  found.add_if(Amx, found.has_all({Avx512Vnni, Avx512Bf16}) && has_amx());
#elif defined(__aarch64__)
  found.add_if(Neon, true);
#if defined(__linux__)
  found.add_if(NeonDot, (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
  // Older C libraries have no names for these bits.
  found.add_if(NeonI8mm, found.has_all({NeonDot}) && (getauxval(AT_HWCAP2) >> 13 & 1) != 0);
  found.add_if(NeonBf16, (getauxval(AT_HWCAP2) >> 14 & 1) != 0);
#endif
#endif
  return found;
}

CpuFeatures cpu_features() {
  return once([] {
    using enum CpuFeature;
    // By CpuLevel.
    constexpr CpuFeatures kAllowed[] = {
        {Neon},
        {Avx2, Neon, NeonDot},
        {Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Bf16, Neon, NeonDot, NeonI8mm, NeonBf16}};
    const std::optional<CpuLevel> cap = requested_level();
    return cap ? detected_cpu_features().only(kAllowed[static_cast<int>(*cap)]) : detected_cpu_features();
  });
}

bool request_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  return once([] { return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0; });
#else
  return true;
#endif
}

CpuLevel detected_cpu_level() {
  const CpuFeatures found = detected_cpu_features();
  if (found.has_all({CpuFeature::Avx512})) return CpuLevel::Avx512;
  return found.has_all({CpuFeature::Avx2}) ? CpuLevel::Avx2 : CpuLevel::Portable;
}

CpuLevel cpu_level() {
  return once([] { return std::min(detected_cpu_level(), requested_level().value_or(CpuLevel::Avx512)); });
}

const CacheSizes& cache_sizes() {
  // The defaults are for systems that do not report their caches. Few CPUs of the last ten years have less.
  return once([] {
    return CacheSizes{.l1 = platform::data_cache_bytes(1).value_or(size_t{32} << 10),
                      .l2 = platform::data_cache_bytes(2).value_or(size_t{256} << 10),
                      .l3 = platform::data_cache_bytes(3).value_or(size_t{4} << 20)};
  });
}

std::string_view cpu_level_name() { return kLevelNames[static_cast<size_t>(cpu_level())]; }

std::string_view version() { return WHIMBREL_VERSION; }

}  // namespace whimbrel
