#include "providers/provider.h"

#include "cpu/gemm/product_kernel.h"

namespace whimbrel {
namespace {

// Every operator has a CPU kernel, so there is nothing to open or to place.
class CpuProvider final : public Provider {
 public:
  std::string_view name() const override { return kCpuProvider; }
  std::string_view short_name() const override { return "cpu"; }
  bool is_usable() const override { return true; }

  void check(SessionOptions& options) const override {
    // Programs for ONNX Runtime give every provider in their list the same device.
    options.device_id = 0;
    if (options.precision == Precision::Float16)
      fail(ErrorCode::ProviderUnavailable, "{} has no precision fp16; only {} has", name(), kVulkanProvider);
    if (options.precision == Precision::BFloat16) cpu::bfloat16_product_kernel();
  }
};

constexpr CpuProvider kCpu;

}  // namespace

const Provider& cpu_provider() { return kCpu; }

}  // namespace whimbrel
