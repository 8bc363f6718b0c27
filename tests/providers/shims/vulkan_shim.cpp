#include "vulkan_shim.h"

#include <dlfcn.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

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
    FALLIBLE(vkCreateDevice, "devices"),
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
  counts["groups"] = counts["range"] = counts["foreign_submissions"] = 0;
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
