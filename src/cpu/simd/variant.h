// Chooses among the builds of a kernel at run time. Any source file may include this.
#pragma once

#include <cstdint>
#include <vector>

#include "base/platform/cpu_info.h"

namespace whimbrel::cpu {

// One compilation of the *.simd.cpp files. `Wide` has the lanes and tiles of AVX-512 on plain instructions, so that
// any machine can test that logic; only tests link it.
enum class Variant : uint8_t { Portable, Avx2, Avx512, Wide };

// The variant that kernels use: that of `cpu_level()`, unless a `ScopedVariant` is alive.
Variant active_variant();

// The variants that this program holds and this CPU may run.
std::vector<Variant> available_variants();

const char* variant_name(Variant variant);

// The features that kernels may use with the active variant: its own instructions, and this CPU's extensions of them.
// `Wide` imitates AVX-512 with VNNI, BF16 and AMX.
CpuFeatures active_features();

// Whether those include a dot product of bytes.
inline bool has_dot_products() {
  return active_features().has_any({CpuFeature::AvxVnni, CpuFeature::Avx512Vnni, CpuFeature::NeonDot});
}

// Whether they include AMX, and the system lets the process use it. It asks for that, so call it only for work that
// the tiles would then do.
bool can_use_amx();

// Which extensions of a variant's instructions may be used. `Vectors` leaves out those for matrices: AMX and i8mm.
enum class Extensions : uint8_t { None, Vectors, All };

// For tests and benchmarks: switches the whole process to one of `available_variants()`. Weights must be packed and
// used under the same one, and no kernel may be running when it changes.
class ScopedVariant {
 public:
  explicit ScopedVariant(Variant variant, Extensions extensions = Extensions::All);
  ~ScopedVariant();
  ScopedVariant(const ScopedVariant&) = delete;
  ScopedVariant& operator=(const ScopedVariant&) = delete;

 private:
  Variant previous_;
  Extensions previous_extensions_;
};

#if defined(__aarch64__)
inline constexpr bool kPortableIsNeon = true;
#else
inline constexpr bool kPortableIsNeon = false;
#endif

// The floats in a vector, and the vectors in a row of the matrix product's register tile.
constexpr int lanes_of(Variant variant) { return variant == Variant::Portable ? 4 : variant == Variant::Avx2 ? 8 : 16; }
constexpr int tile_vectors_of(Variant variant) { return lanes_of(variant) == 16 || kPortableIsNeon ? 4 : 2; }

template <typename Function>
Function* pick_variant(Function* portable, Function* avx2, Function* avx512, Function* wide) {
  Function* const functions[] = {portable, avx2, avx512, wide};
  return functions[static_cast<int>(active_variant())];
}

}  // namespace whimbrel::cpu

// Inside namespace whimbrel::cpu, WHIMBREL_SIMD_DECLARE(name, function type) declares the builds of a kernel, and
// WHIMBREL_SIMD_PICK(name) is a pointer to the active one. The wide build is a weak symbol, null in the product.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WHIMBREL_SIMD_DECLARE(name, ...)    \
  using name##_signature = __VA_ARGS__;     \
  namespace portable {                      \
  name##_signature name;                    \
  }                                         \
  namespace avx2 {                          \
  name##_signature name;                    \
  }                                         \
  namespace avx512 {                        \
  name##_signature name;                    \
  }                                         \
  namespace wide {                          \
  WHIMBREL_SIMD_WEAK name##_signature name; \
  }

#if defined(__ELF__)
#define WHIMBREL_SIMD_WEAK __attribute__((weak))
#define WHIMBREL_SIMD_WIDE_OF(name) &wide::name
#else
#define WHIMBREL_SIMD_WEAK
#define WHIMBREL_SIMD_WIDE_OF(name) nullptr
#endif

#if defined(__x86_64__)
#define WHIMBREL_SIMD_PICK(name) \
  pick_variant<name##_signature>(&portable::name, &avx2::name, &avx512::name, WHIMBREL_SIMD_WIDE_OF(name))
#else
#define WHIMBREL_SIMD_PICK(name) \
  pick_variant<name##_signature>(&portable::name, nullptr, nullptr, WHIMBREL_SIMD_WIDE_OF(name))
#endif
// NOLINTEND(bugprone-macro-parentheses)
