#include "providers/vulkan/device/gpu.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/library.h"
#include "providers/vulkan/device/extensions.h"
#include "providers/vulkan/device/program.h"

namespace whimbrel::vulkan {
namespace {

constexpr const char* kAdvice = "install your GPU's Vulkan driver (on Debian, libvulkan1 and mesa-vulkan-drivers)";

std::string name_of(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "the device is out of memory";
    case VK_ERROR_DEVICE_LOST:
      return "the device is lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      return "there is no driver for Vulkan 1.1";
    default:
      return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

void expect_available(VkResult result, const char* call) {
  if (result >= VK_SUCCESS) return;
  fail(ErrorCode::ProviderUnavailable, "Vulkan cannot be used: {} failed ({}); {}", call, name_of(result), kAdvice);
}

template <class Function, class Find, class Handle>
void load(Function& function, Find find, Handle handle, const char* name) {
  function = reinterpret_cast<Function>(find(handle, name));
  if (function == nullptr) fail(ErrorCode::ProviderUnavailable, "the Vulkan driver lacks {}", name);
}

bool loader_offers(PFN_vkGetInstanceProcAddr find, std::string_view extension) {
  PFN_vkEnumerateInstanceExtensionProperties list = nullptr;
  load(list, find, VkInstance(), "vkEnumerateInstanceExtensionProperties");
  uint32_t count = 0;
  list(nullptr, &count, nullptr);
  std::vector<VkExtensionProperties> all(count);
  list(nullptr, &count, all.data());
  return std::ranges::any_of(all, [&](const VkExtensionProperties& one) { return extension == one.extensionName; });
}

int preference(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return 0;
  return type == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ? 1 : type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 3 : 2;
}

bool computes(const VkQueueFamilyProperties& family) { return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; }

}  // namespace

// The constructors delegate, so the destructor runs if one of them throws.
Gpu::Gpu(const std::string& library) : Gpu() {
  owned_ = true;
  // It is never closed: drivers leave threads and exit handlers behind.
  const platform::Symbol entry = platform::find_symbol(library, "vkGetInstanceProcAddr");
  if (entry.address == nullptr)
    fail(ErrorCode::ProviderUnavailable, "Vulkan cannot be used ({}); {}", entry.error, kAdvice);
  const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(entry.address);
  PFN_vkCreateInstance create = nullptr;
  load(create, find, VkInstance(), "vkCreateInstance");
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Whimbrel", .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  // Without it the loader hides the drivers that are built on another API, such as MoltenVK.
  const char* const portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  if (loader_offers(find, portability)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  VkInstance instance = VK_NULL_HANDLE;
  expect_available(create(&info, nullptr, &instance), "vkCreateInstance");
  instance_ = instance;
  load_instance_functions(find);
}

Gpu::Gpu(const std::string& library, int device_id) : Gpu(library) {
  const std::vector<VkPhysicalDevice> devices = usable_devices();
  if (device_id < 0 || device_id >= devices.size()) {
    std::string names;
    for (size_t i = 0; i < devices.size(); ++i)
      names += fmt::format("{}{} ({})", i == 0 ? "" : ", ", i, properties_of(devices[i]).deviceName);
    fail(ErrorCode::ProviderUnavailable, "Vulkan has no device {}; there is {}", device_id, names);
  }
  const auto families = queue_families(devices[device_id]);
  queue_family = std::find_if(families.begin(), families.end(), computes) - families.begin();
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
  describe(devices[device_id]);
  Extensions extensions(vk, devices[device_id], features);
  extensions.enable_in(info);
  VkDevice made = VK_NULL_HANDLE;
  expect_available(vk.CreateDevice(devices[device_id], &info, nullptr, &made), "vkCreateDevice");
  device = made;
  load_device_functions();
  vk.GetDeviceQueue(device, queue_family, 0, &queue_);
}

Gpu::Gpu(const BorrowedVulkanDevice& borrowed) : Gpu() {
  for (const void* handle : {borrowed.get_instance_proc_addr, borrowed.instance, borrowed.physical_device,
                             borrowed.device, borrowed.queue}) {
    if (handle == nullptr) fail(ErrorCode::InvalidArgument, "a handle of the borrowed Vulkan device is null");
  }
  instance_ = static_cast<VkInstance>(borrowed.instance);
  device = static_cast<VkDevice>(borrowed.device);
  queue_ = static_cast<VkQueue>(borrowed.queue);
  queue_family = borrowed.queue_family;
  load_instance_functions(reinterpret_cast<PFN_vkGetInstanceProcAddr>(borrowed.get_instance_proc_addr));
  auto* physical = static_cast<VkPhysicalDevice>(borrowed.physical_device);
  if (const std::string lack = why_unusable(physical); !lack.empty()) fail(ErrorCode::ProviderUnavailable, "{}", lack);
  const auto families = queue_families(physical);
  if (queue_family >= families.size() || !computes(families[queue_family]))
    fail(ErrorCode::InvalidArgument, "the borrowed device has no queue family {} that computes", queue_family);
  describe(physical);
  load_device_functions();
}

Gpu::~Gpu() {
  if (!owned_) return;
  if (vk.DestroyDevice != nullptr) vk.DestroyDevice(device, nullptr);
  if (vk.DestroyInstance != nullptr) vk.DestroyInstance(instance_, nullptr);
}

std::vector<VkPhysicalDeviceProperties> Gpu::list(const std::string& library) {
  const Gpu gpu(library);
  std::vector<VkPhysicalDeviceProperties> devices;
  for (VkPhysicalDevice physical : gpu.usable_devices()) devices.push_back(gpu.properties_of(physical));
  return devices;
}

void Gpu::load_instance_functions(PFN_vkGetInstanceProcAddr find) {
#define WHIMBREL_LOAD(name) load(vk.name, find, instance_, "vk" #name);
  WHIMBREL_VULKAN_INSTANCE_FUNCTIONS(WHIMBREL_LOAD)
#undef WHIMBREL_LOAD
  vk.find = std::bind_front(find, instance_);
}

void Gpu::load_device_functions() {
#define WHIMBREL_LOAD(name) load(vk.name, vk.GetDeviceProcAddr, device, "vk" #name);
  WHIMBREL_VULKAN_DEVICE_FUNCTIONS(WHIMBREL_LOAD)
#undef WHIMBREL_LOAD
}

void Gpu::describe(VkPhysicalDevice physical) {
  properties = properties_of(physical);
  vk.GetPhysicalDeviceMemoryProperties(physical, &memory);
  timestamp_bits = queue_families(physical)[queue_family].timestampValidBits;

  VkPhysicalDeviceSubgroupProperties subgroups{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES};
  VkPhysicalDeviceProperties2 more{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups};
  vk.GetPhysicalDeviceProperties2(physical, &more);
  const VkPhysicalDeviceLimits& limits = properties.limits;
  features = {.kind = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU            ? DeviceKind::Software
                      : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? DeviceKind::Discrete
                                                                                      : DeviceKind::Integrated,
              .most_invocations = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
              .shared_bytes = limits.maxComputeSharedMemorySize,
              .subgroup_size = std::max(subgroups.subgroupSize, 1U),
              .subgroup_arithmetic = (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) != 0};
}

std::vector<VkQueueFamilyProperties> Gpu::queue_families(VkPhysicalDevice physical) const {
  uint32_t count = 0;
  vk.GetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vk.GetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
  return families;
}

VkPhysicalDeviceProperties Gpu::properties_of(VkPhysicalDevice physical) const {
  VkPhysicalDeviceProperties found{};
  vk.GetPhysicalDeviceProperties(physical, &found);
  return found;
}

std::string Gpu::why_unusable(VkPhysicalDevice physical) const {
  const VkPhysicalDeviceProperties found = properties_of(physical);
  const auto families = queue_families(physical);
  if (found.apiVersion < VK_API_VERSION_1_1) return fmt::format("{} lacks Vulkan 1.1", found.deviceName);
  if (std::none_of(families.begin(), families.end(), computes))
    return fmt::format("{} has no queue that computes", found.deviceName);
  const uint32_t bindings = found.limits.maxPerStageDescriptorStorageBuffers;
  if (bindings >= kMostBindings) return {};
  return fmt::format("{} binds {} storage buffers to a shader, but {} are needed", found.deviceName, bindings,
                     kMostBindings);
}

std::vector<VkPhysicalDevice> Gpu::usable_devices() const {
  uint32_t count = 0;
  expect_available(vk.EnumeratePhysicalDevices(instance_, &count, nullptr), "vkEnumeratePhysicalDevices");
  std::vector<VkPhysicalDevice> devices(count);
  expect_available(vk.EnumeratePhysicalDevices(instance_, &count, devices.data()), "vkEnumeratePhysicalDevices");
  devices.resize(count);
  const std::string why_not = devices.empty() ? kAdvice : why_unusable(devices[0]);
  std::erase_if(devices, [&](VkPhysicalDevice physical) { return !why_unusable(physical).empty(); });
  if (devices.empty()) fail(ErrorCode::ProviderUnavailable, "Vulkan has no usable device: {}", why_not);
  std::stable_sort(devices.begin(), devices.end(), [&](VkPhysicalDevice a, VkPhysicalDevice b) {
    return preference(properties_of(a).deviceType) < preference(properties_of(b).deviceType);
  });
  return devices;
}

void Gpu::check(VkResult result, const char* call) const {
  if (result >= VK_SUCCESS) return;
  if (result == VK_ERROR_DEVICE_LOST) lost = true;
  const bool is_memory = result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
  fail(is_memory ? ErrorCode::OutOfMemory : ErrorCode::DeviceError, "{} failed on {}: {}", call, properties.deviceName,
       name_of(result));
}

void Gpu::submit(std::span<const VkCommandBuffer> commands, VkFence fence) const {
  const VkSubmitInfo info{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = static_cast<uint32_t>(commands.size()),
                          .pCommandBuffers = commands.data()};
  const std::lock_guard lock(queue_mutex_);
  check(vk.QueueSubmit(queue_, 1, &info, fence), "vkQueueSubmit");
}

uint64_t Gpu::memory_bytes() const {
  uint64_t largest = 0;
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) largest = std::max<uint64_t>(largest, heap.size);
  }
  return largest;
}

}  // namespace whimbrel::vulkan
