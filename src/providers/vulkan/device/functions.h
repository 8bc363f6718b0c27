// The functions of Vulkan that the provider calls. The loader is opened at run time, so each is a pointer.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <functional>

// clang-format off
#define WHIMBREL_VULKAN_INSTANCE_FUNCTIONS(F) \
  F(CreateDevice) F(DestroyInstance) F(EnumeratePhysicalDevices) F(GetDeviceProcAddr) \
  F(EnumerateDeviceExtensionProperties) F(GetPhysicalDeviceFeatures2) F(GetPhysicalDeviceProperties2) \
  F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceQueueFamilyProperties)
#define WHIMBREL_VULKAN_DEVICE_FUNCTIONS(F) \
  F(DestroyDevice) F(GetDeviceQueue) F(QueueSubmit) F(AllocateMemory) F(FreeMemory) F(MapMemory) F(CreateBuffer) \
  F(DestroyBuffer) F(GetBufferMemoryRequirements) F(BindBufferMemory) F(CreateShaderModule) F(DestroyShaderModule) \
  F(CreateDescriptorSetLayout) F(DestroyDescriptorSetLayout) F(CreatePipelineLayout) F(DestroyPipelineLayout) \
  F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData) F(CreateComputePipelines) F(DestroyPipeline) \
  F(CreateDescriptorPool) F(DestroyDescriptorPool) F(AllocateDescriptorSets) \
  F(UpdateDescriptorSets) F(CreateCommandPool) F(DestroyCommandPool) F(AllocateCommandBuffers) \
  F(BeginCommandBuffer) F(EndCommandBuffer) F(CmdBindPipeline) F(CmdBindDescriptorSets) F(CmdPushConstants) \
  F(CmdDispatch) F(CmdCopyBuffer) F(CmdFillBuffer) F(CmdPipelineBarrier) F(CreateFence) F(DestroyFence) F(ResetFences) \
  F(WaitForFences) F(CreateQueryPool) F(DestroyQueryPool) F(CmdResetQueryPool) F(CmdWriteTimestamp) \
  F(GetQueryPoolResults)
// clang-format on

namespace whimbrel::vulkan {

struct Functions {
#define WHIMBREL_DECLARE(name) PFN_vk##name name = nullptr;
  WHIMBREL_VULKAN_INSTANCE_FUNCTIONS(WHIMBREL_DECLARE)
  WHIMBREL_VULKAN_DEVICE_FUNCTIONS(WHIMBREL_DECLARE)
#undef WHIMBREL_DECLARE
  // Any other function of the instance, or null.
  std::function<PFN_vkVoidFunction(const char*)> find;
};

}  // namespace whimbrel::vulkan
