#include "vulkan_shim.h"

#include <dlfcn.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using Lock = std::unique_lock<std::mutex>;

std::mutex mutex;
std::condition_variable changed;
std::map<std::string, std::pair<int, int>> failures;
std::map<std::string, long> limits;
std::map<std::string, long> counts;
std::string held_function;
int held_calls = 0;
bool leaks_fence = false;
std::thread::id own_thread;

// The loader's exported functions serve every instance and device.
template <class Function>
Function real(const char* name) {
  static void* const loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  return loader != nullptr ? reinterpret_cast<Function>(dlsym(loader, name)) : nullptr;
}
#define REAL(name) real<PFN_##name>(#name)

VkResult enter(const std::string& function) {
  Lock lock(mutex);
  if (function == held_function) {
    ++held_calls;
    changed.notify_all();
    changed.wait(lock, [&] { return function != held_function; });
    --held_calls;
  }
  const auto failure = failures.find(function);
  if (failure == failures.end() || failure->second.first-- > 0) return VK_SUCCESS;
  return static_cast<VkResult>(failures.extract(failure).mapped().second);
}

void count(const char* name, long change) {
  const Lock lock(mutex);
  counts[name] += change;
}

void note_largest(const char* name, long value) {
  const Lock lock(mutex);
  counts[name] = std::max(counts[name], value);
}

template <class Number>
void apply_limit(const char* name, Number& number) {
  const Lock lock(mutex);
  if (limits.contains(name)) number = static_cast<Number>(limits[name]);
}

bool is_set(const char* name) {
  const Lock lock(mutex);
  return limits.contains(name);
}

// Makes each quotient and square root of a float32 one or two units too small in the last place, as a device may.
std::vector<uint32_t> with_sloppy_arithmetic(const std::vector<uint32_t>& code) {
  constexpr uint32_t kOpExtInst = 12, kOpTypeFloat = 22, kOpConstant = 43, kOpFMul = 133, kOpFDiv = 136, kSqrt = 31;
  std::vector<uint32_t> changed(code.begin(), code.begin() + 5);
  uint32_t next_id = code[3];
  uint32_t float32 = 0;
  const uint32_t factor = next_id++;
  for (const uint32_t* at = &code[5]; at < code.data() + code.size(); at += *at >> 16) {
    const size_t start = changed.size();
    changed.insert(changed.end(), at, at + (*at >> 16));
    const uint32_t opcode = *at & 0xffff;
    if (opcode == kOpTypeFloat && at[2] == 32) {
      float32 = at[1];
      changed.insert(changed.end(), {4 << 16 | kOpConstant, float32, factor, 0x3f7ffffe});
    } else if ((opcode == kOpFDiv || (opcode == kOpExtInst && at[4] == kSqrt)) && at[1] == float32) {
      changed[start + 2] = next_id;
      changed.insert(changed.end(), {5 << 16 | kOpFMul, float32, at[2], next_id++, factor});
    }
  }
  changed[3] = next_id;
  return changed;
}

#define HOOK(name, ...) \
  { #name, reinterpret_cast < PFN_vkVoidFunction>(static_cast <PFN_##name>(__VA_ARGS__)) }
#define FALLIBLE(name, counter)                                  \
  HOOK(name, [](auto... arguments) {                             \
    VkResult result = enter(#name);                              \
    if (result == VK_SUCCESS) result = REAL(name)(arguments...); \
    if (result == VK_SUCCESS) count(counter, 1);                 \
    return result;                                               \
  })
#define COUNTED(name, counter)       \
  HOOK(name, [](auto... arguments) { \
    count(counter, -1);              \
    REAL(name)(arguments...);        \
  })

PFN_vkVoidFunction find_hook(const char* name);

const std::map<std::string, PFN_vkVoidFunction> kHooks{
    FALLIBLE(vkAllocateMemory, "memory"),
    COUNTED(vkFreeMemory, "memory"),
    FALLIBLE(vkCreateBuffer, "buffers"),
    COUNTED(vkDestroyBuffer, "buffers"),
    FALLIBLE(vkCreateComputePipelines, "pipelines"),
    COUNTED(vkDestroyPipeline, "pipelines"),
    FALLIBLE(vkCreateDescriptorPool, "descriptor_pools"),
    FALLIBLE(vkAllocateDescriptorSets, "descriptor_sets"),
    HOOK(vkQueueSubmit,
         [](auto... arguments) {
           count("foreign_submissions", std::this_thread::get_id() != own_thread ? 1 : 0);
           const VkResult result = enter("vkQueueSubmit");
           return result == VK_SUCCESS ? REAL(vkQueueSubmit)(arguments...) : result;
         }),
    // The real work goes on, so it is waited for before the device is said to be lost.
    HOOK(vkWaitForFences,
         [](VkDevice device, uint32_t fences, const VkFence* first, VkBool32 all, uint64_t timeout) {
           const VkResult result = enter("vkWaitForFences");
           const VkResult waited =
               REAL(vkWaitForFences)(device, fences, first, all, result == VK_SUCCESS ? timeout : UINT64_MAX);
           return result == VK_SUCCESS ? waited : result;
         }),
    HOOK(vkDestroyFence,
         [](auto... arguments) {
           if (!std::exchange(leaks_fence, false)) REAL(vkDestroyFence)(arguments...);
         }),
    HOOK(vkCmdDispatch,
         [](VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
           count("dispatches", 1);
           note_largest("groups", std::max({x, y, z}));
           REAL(vkCmdDispatch)(commands, x, y, z);
         }),
    HOOK(vkUpdateDescriptorSets,
         [](VkDevice device, uint32_t size, const VkWriteDescriptorSet* writes, auto... copies) {
           for (uint32_t i = 0; i < size; ++i) note_largest("range", static_cast<long>(writes[i].pBufferInfo->range));
           REAL(vkUpdateDescriptorSets)(device, size, writes, copies...);
         }),
    HOOK(vkEnumeratePhysicalDevices,
         [](VkInstance instance, uint32_t* size, VkPhysicalDevice* devices) {
           const VkResult result = REAL(vkEnumeratePhysicalDevices)(instance, size, devices);
           apply_limit("devices", *size);
           return result;
         }),
    HOOK(vkGetPhysicalDeviceProperties,
         [](VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
           REAL(vkGetPhysicalDeviceProperties)(device, properties);
           apply_limit("groups", properties->limits.maxComputeWorkGroupCount[0]);
           apply_limit("range", properties->limits.maxStorageBufferRange);
           apply_limit("alignment", properties->limits.minStorageBufferOffsetAlignment);
           apply_limit("bindings", properties->limits.maxPerStageDescriptorStorageBuffers);
           apply_limit("invocations", properties->limits.maxComputeWorkGroupInvocations);
           apply_limit("shared_bytes", properties->limits.maxComputeSharedMemorySize);
           apply_limit("type", properties->deviceType);
         }),
    HOOK(vkGetPhysicalDeviceProperties2,
         [](VkPhysicalDevice device, VkPhysicalDeviceProperties2* properties) {
           REAL(vkGetPhysicalDeviceProperties2)(device, properties);
           auto* subgroups = static_cast<VkPhysicalDeviceSubgroupProperties*>(properties->pNext);
           if (subgroups != nullptr && subgroups->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES)
             apply_limit("subgroup_operations", subgroups->supportedOperations);
         }),
    HOOK(vkEnumerateDeviceExtensionProperties,
         [](VkPhysicalDevice device, const char* layer, uint32_t* size, VkExtensionProperties* all) {
           if (is_set("portability")) {
             if (all != nullptr) *all = {"VK_KHR_portability_subset", 1};
             *size = 1;
             return VK_SUCCESS;
           }
           const VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(device, layer, size, all);
           apply_limit("extensions", *size);
           return result;
         }),
    HOOK(vkCreateInstance,
         [](const VkInstanceCreateInfo* info, auto... rest) {
           const bool lists_portable = (info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR) != 0;
           return is_set("portability") && !lists_portable ? VK_ERROR_INCOMPATIBLE_DRIVER
                                                           : REAL(vkCreateInstance)(info, rest...);
         }),
    HOOK(vkCreateDevice,
         [](VkPhysicalDevice device, const VkDeviceCreateInfo* given, auto... rest) {
           VkDeviceCreateInfo info = *given;
           if (is_set("portability") && std::exchange(info.enabledExtensionCount, 0) != 1)
             return VK_ERROR_INITIALIZATION_FAILED;
           const VkResult result = enter("vkCreateDevice");
           return result == VK_SUCCESS ? REAL(vkCreateDevice)(device, &info, rest...) : result;
         }),
    HOOK(vkCreateShaderModule,
         [](VkDevice device, const VkShaderModuleCreateInfo* given, auto... rest) {
           std::vector<uint32_t> code(given->pCode, given->pCode + given->codeSize / 4);
           const std::string_view text(reinterpret_cast<const char*>(code.data()), given->codeSize);
           count("shaders_that_keep_infinities", text.find("SPV_KHR_float_controls") != text.npos ? 1 : 0);
           if (is_set("sloppy")) code = with_sloppy_arithmetic(code);
           VkShaderModuleCreateInfo info = *given;
           info.codeSize = 4 * code.size();
           info.pCode = code.data();
           return REAL(vkCreateShaderModule)(device, &info, rest...);
         }),
    HOOK(vkGetPhysicalDeviceQueueFamilyProperties,
         [](VkPhysicalDevice device, uint32_t* size, VkQueueFamilyProperties* families) {
           REAL(vkGetPhysicalDeviceQueueFamilyProperties)(device, size, families);
           for (uint32_t i = 0; families != nullptr && i < *size; ++i)
             apply_limit("timestamp_bits", families[i].timestampValidBits);
         }),
    HOOK(vkGetDeviceProcAddr,
         [](VkDevice device, const char* name) {
           const PFN_vkVoidFunction hook = find_hook(name);
           return hook != nullptr ? hook : REAL(vkGetDeviceProcAddr)(device, name);
         }),
};

PFN_vkVoidFunction find_hook(const char* name) { return kHooks.contains(name) ? kHooks.at(name) : nullptr; }

}  // namespace

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  const auto find = REAL(vkGetInstanceProcAddr);
  return find == nullptr ? nullptr : kHooks.contains(name) ? find_hook(name) : find(instance, name);
}

void shim_reset() {
  shim_hold("");
  const Lock lock(mutex);
  failures.clear();
  limits.clear();
  counts["groups"] = counts["range"] = counts["foreign_submissions"] = counts["dispatches"] = 0;
  counts["shaders_that_keep_infinities"] = 0;
  own_thread = std::this_thread::get_id();
}

void shim_fail(const char* function, int after, int result) {
  const Lock lock(mutex);
  failures[function] = {after, result};
}

void shim_limit(const char* name, long value) {
  const Lock lock(mutex);
  limits[name] = value;
}

long shim_count(const char* name) {
  const Lock lock(mutex);
  counts["failures"] = std::ssize(failures);
  return counts[name];
}

void shim_hold(const char* function) {
  const Lock lock(mutex);
  held_function = function;
  changed.notify_all();
}

void shim_await_held(int calls) {
  Lock lock(mutex);
  changed.wait_for(lock, std::chrono::minutes(1), [&] { return held_calls >= calls; });
}

void shim_leak_a_fence() { leaks_fence = true; }
