#include "base/cpu_info.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/fail.h"
#include "base/once.h"
#include "base/platform/process.h"
#include "whimbrel/version.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace whimbrel {
namespace {

constexpr std::array<std::string_view, 3> kLevelNames{"portable", "avx2", "avx512"};

CpuLevel requested_level() {
  const char* request = std::getenv("WHIMBREL_CPU");
  if (request == nullptr || *request == '\0') return CpuLevel::Avx512;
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
#endif

std::array<bool, kLevelNames.size()> detect_dot_products() {
#if defined(__x86_64__)
  constexpr int kAvxVnni = 4;
  return {false, requested_level() > CpuLevel::Avx2 && has_leaf_7_1_bit(kAvxVnni),
          __builtin_cpu_supports("avx512vnni") != 0};
#elif defined(__aarch64__) && defined(__linux__)
  return {requested_level() > CpuLevel::Portable && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0};
#else
  return {};
#endif
}

}  // namespace

CpuLevel detected_cpu_level() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c()) {
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? CpuLevel::Avx512 : CpuLevel::Avx2;
  }
#endif
  return CpuLevel::Portable;
}

CpuLevel cpu_level() {
  return once([] { return std::min(detected_cpu_level(), requested_level()); });
}

bool level_has_dot_products(CpuLevel level) {
  return once([] { return detect_dot_products(); })[static_cast<size_t>(level)];
}

bool cpu_has_avx512_bf16() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

const CacheSizes& cache_sizes() {
  // Where the system does not tell, sizes that few CPUs of the last ten years fall below.
  return once([] {
    return CacheSizes{.l1 = platform::data_cache_bytes(1).value_or(size_t{32} << 10),
                      .l2 = platform::data_cache_bytes(2).value_or(size_t{256} << 10),
                      .l3 = platform::data_cache_bytes(3).value_or(size_t{4} << 20)};
  });
}

std::string_view cpu_level_name() { return kLevelNames[static_cast<size_t>(cpu_level())]; }

std::string_view version() { return WHIMBREL_VERSION; }

}  // namespace whimbrel
