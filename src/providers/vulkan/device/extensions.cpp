#include "providers/vulkan/device/extensions.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "providers/vulkan/device/program.h"

namespace whimbrel::vulkan {

Extensions::Extensions(const Functions& vk, VkPhysicalDevice physical, Features& features)
    : vk_(vk), physical_(physical) {
  uint32_t count = 0;
  vk.EnumerateDeviceExtensionProperties(physical, nullptr, &count, nullptr);
  offered_.resize(count);
  vk.EnumerateDeviceExtensionProperties(physical, nullptr, &count, offered_.data());

  // A driver that is built on another API, as MoltenVK is, insists on it. The headers name it only among their betas.
  constexpr const char* kPortability = "VK_KHR_portability_subset";
  if (is_offered(kPortability)) enable(kPortability, nullptr);

  if (is_offered(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME)) {
    VkPhysicalDeviceFloatControlsPropertiesKHR controls{
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES_KHR};
    VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &controls};
    vk.GetPhysicalDeviceProperties2(physical, &properties);
    features.keeps_infinities = controls.shaderSignedZeroInfNanPreserveFloat32 == VK_TRUE;
    enable(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, nullptr);
  }

  query(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, &dots_);
  features.integer_dot_products = dots_.shaderIntegerDotProduct == VK_TRUE;
  if (features.integer_dot_products) enable(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, &dots_);

  query(VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, &halves_);
  features.float16 = halves_.shaderFloat16 == VK_TRUE;
  if (!features.float16) return;
  enable(VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME, &halves_);
  if (!shader_code("cooperative_matmul").empty()) add_cooperative_matrices(features);
}

void Extensions::add_cooperative_matrices([[maybe_unused]] Features& features) {
#ifdef VK_KHR_cooperative_matrix
  query(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices_);
  query(VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, &memory_model_);
  query(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &subgroups_);
  const uint32_t invocations = kCooperatingSubgroups * features.subgroup_size;
  // As in tiled_product.comp: both factors' tiles in float16, and the sums.
  const uint32_t depth = 16 * invocations / kCooperativeTile;
  const uint32_t shared_bytes = 4 * depth * (kCooperativeTile + 8) + 4 * kCooperativeTile * kCooperativeTile;
  if (matrices_.cooperativeMatrix == VK_FALSE || memory_model_.vulkanMemoryModel == VK_FALSE ||
      subgroups_.computeFullSubgroups == VK_FALSE || invocations > features.most_invocations ||
      shared_bytes > features.shared_bytes) {
    return;
  }
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vk_.find("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  uint32_t count = 0;
  if (list == nullptr || list(physical_, &count, nullptr) != VK_SUCCESS) return;
  std::vector<VkCooperativeMatrixPropertiesKHR> forms(count, {VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  list(physical_, &count, forms.data());
  uint32_t largest = 0;
  for (const VkCooperativeMatrixPropertiesKHR& form : forms) {
    const auto divides_quarter = [](uint32_t size) {
      return size % 8 == 0 && size > 0 && kCooperativeTile / 2 % size == 0;
    };
    const bool suits = form.scope == VK_SCOPE_SUBGROUP_KHR && form.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
                       form.BType == form.AType && form.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                       form.ResultType == form.CType && divides_quarter(form.MSize) && divides_quarter(form.NSize) &&
                       form.KSize > 0 && depth >= 4 && depth % form.KSize == 0;
    if (!suits || form.MSize * form.NSize * form.KSize <= largest) continue;
    largest = form.MSize * form.NSize * form.KSize;
    features.cooperative_matrices = {form.MSize, form.NSize, form.KSize};
  }
  if (!features.cooperative_matrices) return;
  matrices_.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  enable(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &matrices_);
  enable(VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME, &memory_model_);
  enable(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, &subgroups_);
#endif
}

bool Extensions::is_offered(std::string_view name) const {
  return std::ranges::any_of(offered_, [&](const VkExtensionProperties& one) { return name == one.extensionName; });
}

void Extensions::query(const char* name, void* structure) const {
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, structure};
  if (is_offered(name)) vk_.GetPhysicalDeviceFeatures2(physical_, &all);
}

void Extensions::enable(const char* name, void* structure) {
  names_.push_back(name);
  if (structure == nullptr) return;
  // Every such structure starts with its type and a pointer to the next.
  std::memcpy(static_cast<char*>(structure) + offsetof(VkBaseOutStructure, pNext), &chain_, sizeof(chain_));
  chain_ = structure;
}

void Extensions::enable_in(VkDeviceCreateInfo& info) const {
  info.pNext = chain_;
  info.enabledExtensionCount = names_.size();
  info.ppEnabledExtensionNames = names_.data();
}

}  // namespace whimbrel::vulkan
