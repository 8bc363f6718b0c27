#include "providers/vulkan/device/context.h"

#include "base/platform/per_process.h"

#include <algorithm>

namespace whimbrel::vulkan {
namespace {

#if defined(_WIN32)
constexpr const char* kLoader = "vulkan-1.dll";
#elif defined(__APPLE__)
constexpr const char* kLoader = "libvulkan.1.dylib";
#else
constexpr const char* kLoader = "libvulkan.so.1";
#endif

constexpr int64_t kSmallestBufferBudget = 64 << 10;
constexpr size_t kMostIdleBatches = 8;
// Shaders load four floats at once.
constexpr uint64_t kVectorBytes = 16;

uint64_t budget(int64_t given, uint64_t share, uint64_t most) { return given >= 0 ? given : std::min(share, most); }

}  // namespace

ContextSettings::ContextSettings(ProviderOptions options, int device, const Limits& limits)
    : library(options.library("WHIMBREL_VULKAN_LIBRARY", kLoader)),
      device_id(device),
      pipeline_cache_size(options.number("pipeline_cache_size", 1024, 1, 1 << 20)),
      compile_workers(options.number("compile_workers", 4, 1, 8)),
      pipeline_cache_path(options.text("pipeline_cache_path")),
      weight_cache_bytes(options.number("weight_cache_bytes", -1, 0, INT64_MAX)),
      buffer_bytes(options.number("buffer_bytes", -1, kSmallestBufferBudget, INT64_MAX)),
      max_live_bytes(limits.max_live_bytes) {
  if (options.rest().empty()) return;
  fail(ErrorCode::InvalidArgument,
       "'{}' is no option of a Vulkan context; they are library, pipeline_cache_size, pipeline_cache_path, "
       "compile_workers, weight_cache_bytes and buffer_bytes",
       options.rest().begin()->first);
}

Resources::Resources(std::unique_ptr<Gpu> device, const ContextSettings& settings)
    : gpu(std::move(device)),
      alignment(std::max<uint64_t>(gpu->properties.limits.minStorageBufferOffsetAlignment, kVectorBytes)),
      pipelines(*gpu, settings.pipeline_cache_size, settings.compile_workers, settings.pipeline_cache_path),
      buffers(*gpu, budget(settings.buffer_bytes, gpu->memory_bytes() / 8 * 3, settings.max_live_bytes)),
      weights(*gpu, budget(settings.weight_cache_bytes, gpu->memory_bytes() / 2, settings.max_live_bytes / 4),
              alignment),
      kept_heap(buffers, alignment) {}

std::unique_ptr<Batch> Resources::take_batch() {
  if (const std::lock_guard lock(mutex_); !idle_batches_.empty()) {
    std::unique_ptr<Batch> batch = std::move(idle_batches_.back());
    idle_batches_.pop_back();
    return batch;
  }
  return std::make_unique<Batch>(*gpu, recordings);
}

void Resources::give_back(std::unique_ptr<Batch> batch) {
  const std::lock_guard lock(mutex_);
  if (idle_batches_.size() < kMostIdleBatches) idle_batches_.push_back(std::move(batch));
}

void Resources::keep(std::shared_ptr<const Range> range) {
  const std::lock_guard lock(mutex_);
  kept_.insert(std::move(range));
}

void Resources::release(const std::weak_ptr<const Range>& range) {
  const std::lock_guard lock(mutex_);
  kept_.erase(range.lock());
  kept_heap.shrink();
}

Context::Context(const ContextSettings& settings, const BorrowedVulkanDevice* borrowed)
    : is_borrowed_(borrowed != nullptr),
      forks_(platform::fork_count()),
      resources_(std::make_unique<Resources>(
          is_borrowed_ ? std::make_unique<Gpu>(*borrowed) : std::make_unique<Gpu>(settings.library, settings.device_id),
          settings)) {}

std::shared_ptr<Context> Context::make(const ContextSettings& settings, const BorrowedVulkanDevice* borrowed) {
  return {new Context(settings, borrowed), [](const Context* context) {
            if (!context->is_inherited()) delete context;
          }};
}

std::shared_ptr<Context> Context::shared(const ContextSettings& settings) {
  struct Known {
    std::mutex mutex;
    std::map<ContextSettings, std::weak_ptr<Context>> contexts;
  };
  static platform::PerProcess<Known> per_process;
  Known& known = per_process.get();
  const std::lock_guard lock(known.mutex);
  std::erase_if(known.contexts, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Context> context = known.contexts[settings].lock();
  if (!context || context->is_lost()) known.contexts[settings] = context = make(settings, nullptr);
  return context;
}

// The child of a fork has none of the driver's threads, nor ours, so it leaves the parent's context untouched.
bool Context::is_inherited() const { return forks_ != platform::fork_count(); }

bool Context::is_lost() const {
  const std::lock_guard lock(mutex_);
  return resources_ ? resources_->gpu->lost.load() : !retired_;
}

std::shared_ptr<Resources> Context::lease() {
  if (is_inherited()) fail(ErrorCode::DeviceError, "a Vulkan device cannot be used across a fork");
  std::unique_lock lock(mutex_);
  if (retired_) fail(ErrorCode::Closed, "the Vulkan context has been retired");
  if (!resources_ || resources_->gpu->lost) fail(ErrorCode::DeviceError, "the Vulkan device has been lost");
  ++leases_;
  lock.unlock();
  return {resources_.get(), [this](Resources* /*leased*/) {
            const std::lock_guard ending(mutex_);
            if (--leases_ > 0) return;
            // Sessions may keep the context for long, while its successor needs the memory.
            if (resources_->gpu->lost) resources_.reset();
            idle_.notify_all();
          }};
}

void Context::retire() {
  if (is_inherited()) return;
  std::unique_lock lock(mutex_);
  retired_ = true;
  idle_.wait(lock, [&] { return leases_ == 0; });
  resources_.reset();
}

void Context::sweep() {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (resources_) resources_->weights.sweep();
}

void Context::release(const std::weak_ptr<const Range>& range) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (resources_) resources_->release(range);
}

void Context::describe(DeviceReport& report) const {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  report.insert(report.end(), {{"/context/borrowed", is_borrowed_},
                               {"/context/retired", retired_},
                               {"/context/lost", resources_ ? resources_->gpu->lost.load() : !retired_}});
  if (!resources_) return;
  const Gpu& gpu = *resources_->gpu;
  const Pipelines::Status pipelines = resources_->pipelines.status();
  const auto bytes = [](uint64_t count) { return static_cast<int64_t>(count); };
  report.insert(report.end(), {{"/name", std::string(gpu.properties.deviceName)},
                               {"/software", gpu.is_software()},
                               {"/features/subgroup_size", int64_t{gpu.features.subgroup_size}},
                               {"/features/subgroup_arithmetic", gpu.features.subgroup_arithmetic},
                               {"/features/keeps_infinities", gpu.features.keeps_infinities},
                               {"/features/integer_dot_products", gpu.features.integer_dot_products},
                               {"/features/float16", gpu.features.float16},
                               {"/features/cooperative_matrices", gpu.features.cooperative_matrices.has_value()},
                               {"/driver_version", int64_t{gpu.properties.driverVersion}},
                               {"/timestamps", gpu.timestamp_bits > 0},
                               {"/peak_busy_workers", pipelines.peak_busy_workers},
                               {"/context/pipelines", pipelines.cached},
                               {"/context/peak_waiting_pipelines", pipelines.peak_waiting},
                               {"/context/pipeline_cache_file", pipelines.file},
                               {"/context/weight_bytes", bytes(resources_->weights.pool().held_bytes())},
                               {"/context/weight_budget", bytes(resources_->weights.pool().budget())},
                               {"/context/buffer_bytes", bytes(resources_->buffers.held_bytes())},
                               {"/context/buffer_budget", bytes(resources_->buffers.budget())}});
}

}  // namespace whimbrel::vulkan

namespace whimbrel {

VulkanContext::VulkanContext(int device_id, const Options& options)
    : context_(vulkan::Context::make({ProviderOptions(options), device_id, {}}, nullptr)) {}

VulkanContext::VulkanContext(const BorrowedVulkanDevice& device, const Options& options)
    : context_(vulkan::Context::make({ProviderOptions(options), 0, {}}, &device)) {}

VulkanContext::~VulkanContext() { retire(); }

void VulkanContext::retire() { context_->retire(); }

namespace {

std::vector<VkPhysicalDeviceProperties> usable_devices() {
  try {
    return vulkan::Gpu::list(vulkan::ContextSettings(ProviderOptions({}), 0, {}).library);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

std::vector<std::string> vulkan_devices() {
  std::vector<std::string> names;
  for (const VkPhysicalDeviceProperties& device : usable_devices()) names.emplace_back(device.deviceName);
  return names;
}

bool vulkan::has_hardware_device() {
  return std::ranges::any_of(usable_devices(),
                             [](const auto& device) { return device.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU; });
}

}  // namespace whimbrel
