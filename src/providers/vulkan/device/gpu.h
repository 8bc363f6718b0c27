#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "providers/vulkan/device/features.h"
#include "providers/vulkan/device/functions.h"
#include "whimbrel/vulkan.h"

namespace whimbrel::vulkan {

// A logical device and one of its queues, our own or a host's. Any threads may call it at once.
class Gpu {
 public:
  // `library` is the loader's file. Each throws ProviderUnavailable where there is no device that will do.
  static std::vector<VkPhysicalDeviceProperties> list(const std::string& library);
  Gpu(const std::string& library, int device_id);
  explicit Gpu(const BorrowedVulkanDevice& borrowed);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // Throws OutOfMemory or DeviceError for a failure of that call, and notes a lost device.
  void check(VkResult result, const char* call) const;
  void submit(std::span<const VkCommandBuffer> commands, VkFence fence) const;

  bool is_software() const { return features.kind == DeviceKind::Software; }
  // Of the largest heap on the device.
  uint64_t memory_bytes() const;

  Functions vk;
  VkDevice device = VK_NULL_HANDLE;
  uint32_t queue_family = 0;
  // 0 where the queue has no timestamps.
  uint32_t timestamp_bits = 0;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  Features features;
  mutable std::atomic<bool> lost{false};
  // Numbers the blocks of memory. Their handles may come again.
  mutable std::atomic<uint64_t> blocks_made{0};

 private:
  explicit Gpu(const std::string& library);
  Gpu() = default;
  void load_instance_functions(PFN_vkGetInstanceProcAddr find);
  void describe(VkPhysicalDevice physical);
  void load_device_functions();
  std::vector<VkQueueFamilyProperties> queue_families(VkPhysicalDevice physical) const;
  VkPhysicalDeviceProperties properties_of(VkPhysicalDevice physical) const;
  // Why the provider cannot use this device, or "" if it can.
  std::string why_unusable(VkPhysicalDevice physical) const;
  std::vector<VkPhysicalDevice> usable_devices() const;

  bool owned_ = false;
  VkInstance instance_ = VK_NULL_HANDLE;
  VkQueue queue_ = VK_NULL_HANDLE;
  mutable std::mutex queue_mutex_;
};

// Owns one of a device's objects.
template <class Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned(const Gpu& gpu, Destroy destroy) : gpu_(gpu), destroy_(destroy) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) destroy_(gpu_.device, handle_, nullptr);
  }

  // Calls a function like vkCreateFence.
  template <class Create, class Info>
  void create(const Create& function, const Info& info, const char* call) {
    Handle made = VK_NULL_HANDLE;
    gpu_.check(function(gpu_.device, &info, nullptr, &made), call);
    handle_ = made;
  }

  const Handle& get() const { return handle_; }

 private:
  const Gpu& gpu_;
  Destroy destroy_;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace whimbrel::vulkan
