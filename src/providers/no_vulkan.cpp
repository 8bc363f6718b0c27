// Stands in for vulkan/ in a build without it.
#include "providers/vulkan/provider.h"
#include "whimbrel/vulkan.h"

namespace whimbrel {
namespace {

[[noreturn]] void refuse() {
  fail(ErrorCode::ProviderUnavailable,
       "this build has no {}; install libvulkan-dev and glslang-tools, and build with -DWHIMBREL_VULKAN=ON",
       kVulkanProvider);
}

}  // namespace

bool vulkan::has_hardware_device() { return false; }
std::shared_ptr<Device> vulkan::open_device(const SessionOptions& /*options*/) { refuse(); }
std::unique_ptr<Placer> vulkan::make_placer(bool /*strict*/) { refuse(); }

VulkanContext::VulkanContext(int /*device_id*/, const Options& /*options*/) { refuse(); }
VulkanContext::VulkanContext(const BorrowedVulkanDevice& /*device*/, const Options& /*options*/) { refuse(); }
VulkanContext::~VulkanContext() = default;
void VulkanContext::retire() {}

std::vector<std::string> vulkan_devices() { return {}; }

}  // namespace whimbrel
