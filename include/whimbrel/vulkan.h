#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "whimbrel/export.h"

namespace whimbrel {

namespace vulkan {
class Context;
}

/// A host's own Vulkan 1.1 device. It needs no extension and no optional feature.
struct BorrowedVulkanDevice {
  void* get_instance_proc_addr = nullptr;  ///< PFN_vkGetInstanceProcAddr
  void* instance = nullptr;                ///< VkInstance
  void* physical_device = nullptr;         ///< VkPhysicalDevice
  void* device = nullptr;                  ///< VkDevice
  /// A VkQueue that can compute. It is used only inside a run, on the thread that called it; the host must not use it
  /// on another thread meanwhile.
  void* queue = nullptr;
  std::uint32_t queue_family = 0;
};

/// The pipelines, cached weights and buffers of one device, for SessionOptions::vulkan_context. Sessions keep it alive.
/// Any threads may call it at once. Its `options` are those provider options that concern a context.
class WHIMBREL_API VulkanContext {
 public:
  using Options = std::map<std::string, std::string>;

  /// On a device of its own, by its position in vulkan_devices().
  explicit VulkanContext(int device_id = 0, const Options& options = {});
  /// On the host's device, which it never destroys.
  explicit VulkanContext(const BorrowedVulkanDevice& device, const Options& options = {});
  VulkanContext(const VulkanContext&) = delete;
  VulkanContext& operator=(const VulkanContext&) = delete;
  ~VulkanContext();

  /// Waits for the runs under way, and frees everything that it made on the device, which the host may then destroy.
  /// Later runs and sessions get Closed. The destructor does it too.
  void retire();

 private:
  friend class vulkan::Context;
  std::shared_ptr<vulkan::Context> context_;
};

/// The names of the devices that the Vulkan provider can use, by device id: discrete GPUs first, software last.
WHIMBREL_API std::vector<std::string> vulkan_devices();

}  // namespace whimbrel
