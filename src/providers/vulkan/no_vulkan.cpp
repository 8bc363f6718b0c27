// Stands in for vulkan/ in a build without it.
#include "providers/provider.h"
#include "whimbrel/vulkan.h"

namespace whimbrel {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorCode::ProviderUnavailable,
       "this build has no {}; install libvulkan-dev and glslang-tools, and build with -DWHIMBREL_VULKAN=ON",
       kVulkanProvider);
}

class MissingVulkan final : public Provider {
 public:
  std::string_view name() const override { return kVulkanProvider; }
  std::string_view short_name() const override { return "vulkan"; }
  bool is_usable() const override { return false; }
  void check(SessionOptions& options) const override {
    expect_no_cpu_options(options, Precision::Float16);
    refuse();
  }
};

constexpr MissingVulkan kMissingVulkan;

}  // namespace

const Provider& vulkan_provider() { return kMissingVulkan; }

VulkanContext::VulkanContext(int /*device_id*/, const Options& /*options*/) { refuse(); }
VulkanContext::VulkanContext(const BorrowedVulkanDevice& /*device*/, const Options& /*options*/) { refuse(); }
VulkanContext::~VulkanContext() = default;
void VulkanContext::retire() {}

std::vector<std::string> vulkan_devices() { return {}; }

}  // namespace whimbrel
