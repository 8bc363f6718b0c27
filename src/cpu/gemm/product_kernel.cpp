#include "cpu/gemm/product_kernel.h"

#include "base/fail.h"
#include "cpu/simd/variant.h"

namespace whimbrel::cpu {

// Each gives its kernel as built for the active variant.
const ProductKernel& bfloat16_tiles_kernel();
const ProductKernel& bfloat16_pairs_kernel();
const ProductKernel& widened_bfloat16_kernel();
const ProductKernel& widened_float16_kernel();

namespace {

struct KernelEntry {
  CpuFeatures needs;
  const ProductKernel& (*kernel)();
};

// The fastest come first.
constexpr KernelEntry kProductKernels[] = {
    {{CpuFeature::Amx}, bfloat16_tiles_kernel},
    {{CpuFeature::Avx512Bf16}, bfloat16_pairs_kernel},
    {{CpuFeature::NeonBf16}, bfloat16_pairs_kernel},
    {{}, float_product_kernel},
    {{}, widened_bfloat16_kernel},
    {{CpuFeature::Avx2}, widened_float16_kernel},
    {{CpuFeature::Neon}, widened_float16_kernel},
};

}  // namespace

const ProductKernel* find_product_kernel(ElementType weights, ElementType activations) {
  for (const KernelEntry& entry : kProductKernels) {
    const ProductKernel& kernel = entry.kernel();
    if (kernel.weight_type != weights || kernel.activation_type != activations) continue;
    if (active_features().has_all(entry.needs) && (!entry.needs.has_all({CpuFeature::Amx}) || can_use_amx()))
      return &kernel;
  }
  return nullptr;
}

const ProductKernel& bfloat16_product_kernel() {
  if (const ProductKernel* kernel = find_product_kernel(ElementType::BFloat16, ElementType::BFloat16)) return *kernel;
  const bool is_capped = detected_cpu_features().has_any({CpuFeature::Avx512Bf16, CpuFeature::NeonBf16});
  fail(ErrorCode::ProviderUnavailable, "precision bf16 needs AVX512-BF16 or Arm's BF16, which {}",
       is_capped ? "WHIMBREL_CPU rules out" : "this CPU does not have");
}

}  // namespace whimbrel::cpu
