// A Vulkan loader that passes everything on to the system's, but for what a test asks of it.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#pragma GCC visibility push(default)
extern "C" {

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name);

void shim_reset();
// The function fails once, after that many more calls.
void shim_fail(const char* function, int after, int result);
// For devices that are opened later: "devices", "groups", "range", "alignment", "bindings", "timestamp_bits",
// "invocations", "shared_bytes", "type", "subgroup_operations" or "extensions". With "portability" the driver behaves
// as MoltenVK does, and with "sloppy" it divides as badly as Vulkan allows.
void shim_limit(const char* name, long value);
// "memory", "buffers" and "pipelines" that are live, "failures" to come, the "groups" of the largest dispatch, the
// "range" of the largest binding, and the "foreign_submissions" from other threads than that of shim_reset(). Also
// the "dispatches" that were recorded, and the "shaders_that_keep_infinities".
long shim_count(const char* name);
// While it is set, calls of the function wait. The second returns once that many do.
void shim_hold(const char* function);
void shim_await_held(int count);
// Leaks a fence, which the validation layers report.
void shim_leak_a_fence();
}
#pragma GCC visibility pop
