#pragma once

#include <string>
#include <vector>

#include "providers/vulkan/device/features.h"
#include "providers/vulkan/device/functions.h"

namespace whimbrel::vulkan {

// The extensions and optional features to open a device with.
class Extensions {
 public:
  // Takes all that the device offers and the kernels can use, and notes them in `features`.
  Extensions(const Functions& vk, VkPhysicalDevice physical, Features& features);
  Extensions(const Extensions&) = delete;
  Extensions& operator=(const Extensions&) = delete;
  ~Extensions() = default;

  // `info` then points into this object.
  void enable_in(VkDeviceCreateInfo& info) const;

 private:
  bool is_offered(std::string_view name) const;
  // Fills in the extension's structure of features, if it is offered.
  void query(const char* name, void* structure) const;
  void enable(const char* name, void* structure);
  void add_cooperative_matrices(Features& features);

  const Functions& vk_;
  VkPhysicalDevice physical_;
  std::vector<VkExtensionProperties> offered_;
  std::vector<const char*> names_;
  void* chain_ = nullptr;
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dots_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR};
  VkPhysicalDeviceShaderFloat16Int8FeaturesKHR halves_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES_KHR};
#ifdef VK_KHR_cooperative_matrix
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceVulkanMemoryModelFeaturesKHR memory_model_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_MEMORY_MODEL_FEATURES_KHR};
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups_{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
#endif
};

}  // namespace whimbrel::vulkan
