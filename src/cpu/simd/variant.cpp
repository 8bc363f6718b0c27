#include "cpu/simd/variant.h"

#include <atomic>

#include "base/once.h"
#include "base/platform/cpu_info.h"
#include "cpu/simd/peak.h"

namespace whimbrel::cpu {
namespace {

Variant variant_of(CpuLevel level) {
  if (level == CpuLevel::Avx512) return Variant::Avx512;
  return level == CpuLevel::Avx2 ? Variant::Avx2 : Variant::Portable;
}

std::atomic<Variant>& active() {
  return once([] { return std::atomic<Variant>(variant_of(cpu_level())); });
}

std::atomic<Extensions> allowed_extensions{Extensions::All};

}  // namespace

WHIMBREL_SIMD_DECLARE(multiply_add_rounds, decltype(run_multiply_adds))

Variant active_variant() { return active().load(std::memory_order_relaxed); }

std::vector<Variant> available_variants() {
  std::vector<Variant> variants;
  for (const Variant variant : {Variant::Portable, Variant::Avx2, Variant::Avx512}) {
    if (variant <= variant_of(cpu_level())) variants.push_back(variant);
  }
  multiply_add_rounds_signature* const wide_kernel = WHIMBREL_SIMD_WIDE_OF(multiply_add_rounds);
  if (wide_kernel != nullptr) variants.push_back(Variant::Wide);
  return variants;
}

const char* variant_name(Variant variant) {
  constexpr const char* kNames[] = {"portable", "avx2", "avx512", "wide"};
  return kNames[static_cast<int>(variant)];
}

CpuFeatures active_features() {
  using enum CpuFeature;
  // By Variant.
  constexpr CpuFeatures kPlain[] = {{Neon}, {Avx2}, {Avx2, Avx512}, {Avx2, Avx512}};
  constexpr CpuFeatures kExtended[] = {{Neon, NeonDot, NeonBf16},
                                       {Avx2, AvxVnni},
                                       {Avx2, Avx512, Avx512Vnni, Avx512Bf16},
                                       {Avx2, Avx512, Avx512Vnni, Avx512Bf16}};
  const Variant variant = active_variant();
  const Extensions extensions = allowed_extensions;
  CpuFeatures usable = (extensions == Extensions::None ? kPlain : kExtended)[static_cast<int>(variant)];
  usable.add_if(Amx, extensions == Extensions::All && usable.has_all({Avx512}));
  usable.add_if(NeonI8mm, extensions == Extensions::All && usable.has_all({Neon}));
  return variant == Variant::Wide ? usable : cpu_features().only(usable);
}

bool can_use_amx() {
  return active_features().has_all({CpuFeature::Amx}) && (active_variant() == Variant::Wide || request_amx());
}

ScopedVariant::ScopedVariant(Variant variant, Extensions extensions)
    : previous_(active().exchange(variant)), previous_extensions_(allowed_extensions.exchange(extensions)) {}

ScopedVariant::~ScopedVariant() {
  active().store(previous_);
  allowed_extensions.store(previous_extensions_);
}

}  // namespace whimbrel::cpu
