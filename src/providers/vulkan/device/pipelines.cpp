#include "providers/vulkan/device/pipelines.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/platform/mapped_file.h"
#include "base/platform/new_file.h"
#include "base/platform/sha256.h"
#include "whimbrel/version.h"

namespace whimbrel::vulkan {
namespace {

// The cache file is a SHA-256 digest in hex, followed by the driver's data.
constexpr size_t kDigestBytes = 64;
constexpr size_t kLargestFile = size_t{256} << 20;

// Adds the execution mode SignedZeroInfNanPreserve for float32. Without it a driver may assume that all floats are
// finite. It is added here because a device that lacks the mode refuses a shader that has it.
void keep_infinities(std::vector<uint32_t>& code) {
  constexpr uint32_t kOpExtension = 10, kOpEntryPoint = 15, kOpExecutionMode = 16, kOpCapability = 17;
  constexpr uint32_t kCapability = 4466, kMode = 4461;
  constexpr size_t kHeaderWords = 5;
  // An instruction's first word has its length above its opcode.
  const auto find = [&](const auto& is_wanted) {
    auto at = code.begin() + kHeaderWords;
    while (!is_wanted(*at & 0xffff)) at += *at >> 16;
    return at;
  };
  const auto entry = find([](uint32_t opcode) { return opcode == kOpEntryPoint; });
  code.insert(entry + (*entry >> 16), {4 << 16 | kOpExecutionMode, entry[2], kMode, 32});
  constexpr char kExtension[24] = "SPV_KHR_float_controls";
  std::array<uint32_t, 9> declarations{2 << 16 | kOpCapability, kCapability, 7 << 16 | kOpExtension};
  std::memcpy(&declarations[3], kExtension, sizeof(kExtension));
  code.insert(find([](uint32_t opcode) { return opcode != kOpCapability; }), declarations.begin(), declarations.end());
}

}  // namespace

Pipelines::Pipelines(const Gpu& gpu, size_t capacity, size_t workers, std::string file)
    : gpu_(gpu),
      capacity_(capacity),
      most_workers_(workers),
      file_(std::move(file)),
      set_layout_(gpu, gpu.vk.DestroyDescriptorSetLayout),
      layout_(gpu, gpu.vk.DestroyPipelineLayout),
      driver_cache_(gpu, gpu.vk.DestroyPipelineCache) {
  std::array<VkDescriptorSetLayoutBinding, kMostBindings> bindings{};
  for (uint32_t i = 0; i < kMostBindings; ++i)
    bindings[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  set_layout_.create(gpu.vk.CreateDescriptorSetLayout,
                     VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                                     .bindingCount = kMostBindings,
                                                     .pBindings = bindings.data()},
                     "vkCreateDescriptorSetLayout");
  const VkPushConstantRange push{VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushWords * sizeof(uint32_t)};
  layout_.create(gpu.vk.CreatePipelineLayout,
                 VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .setLayoutCount = 1,
                                            .pSetLayouts = &set_layout_.get(),
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &push},
                 "vkCreatePipelineLayout");
  const std::string saved = file_.empty() ? std::string() : read_file();
  driver_cache_.create(gpu.vk.CreatePipelineCache,
                       VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                                 .initialDataSize = saved.size(),
                                                 .pInitialData = saved.data()},
                       "vkCreatePipelineCache");
}

Pipelines::~Pipelines() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

// Drivers trust the data that they are given, so it is tied to the device, the driver and this version.
std::string Pipelines::digest_of(std::string_view data) const {
  const VkPhysicalDeviceProperties& device = gpu_.properties;
  const std::string maker =
      fmt::format("{} {} {} {}", version(), device.vendorID, device.deviceID, device.driverVersion);
  Sha256 digest;
  digest.add(std::as_bytes(std::span(maker)));
  digest.add(std::as_bytes(std::span(device.pipelineCacheUUID)));
  digest.add(std::as_bytes(std::span(data)));
  return digest.finish();
}

std::string Pipelines::read_file() {
  std::string bytes;
  try {
    const platform::MappedFile file(file_);
    if (file.bytes().size() <= kLargestFile) bytes.resize(file.bytes().size());
    file.read(0, std::as_writable_bytes(std::span(bytes)));
  } catch (const Error&) {
    status_.file = "absent";
    return {};
  }
  const std::string_view whole = bytes;
  const bool is_sound = whole.size() > kDigestBytes && whole.starts_with(digest_of(whole.substr(kDigestBytes)));
  status_.file = is_sound ? "loaded" : "ignored";
  return is_sound ? bytes.substr(kDigestBytes) : std::string();
}

void Pipelines::persist() {
  if (file_.empty()) return;
  if (const std::lock_guard lock(mutex_); !std::exchange(unsaved_, false)) return;
  try {
    size_t size = 0;
    gpu_.check(gpu_.vk.GetPipelineCacheData(gpu_.device, driver_cache_.get(), &size, nullptr),
               "vkGetPipelineCacheData");
    std::string data(size, '\0');
    gpu_.check(gpu_.vk.GetPipelineCacheData(gpu_.device, driver_cache_.get(), &size, data.data()),
               "vkGetPipelineCacheData");
    data.resize(size);
    data.insert(0, digest_of(data));
    platform::NewFile file(file_);
    file.write(0, std::as_bytes(std::span(data)));
    file.publish(file_);
  } catch (const Error& cause) {  // The run's results are sound all the same.
    const std::lock_guard lock(mutex_);
    status_.file = cause.what();
  }
}

Pipeline Pipelines::request(const Program& program, Counters& counters) {
  std::unique_lock lock(mutex_);
  auto entry = entries_.find(program);
  if (entry == entries_.end()) {
    const Stopwatch watch(counters, Counters::Compiling);
    changed_.wait(lock, [&] { return waiting_.size() < kMostWaiting; });
    entry = entries_.find(program);
  }
  if (entry != entries_.end()) {
    ++counters.counts[Counters::CacheHits];
    entry->second.used = ++clock_;
    return entry->second.pipeline;
  }
  if (workers_.size() < most_workers_ && busy_ + waiting_.size() >= workers_.size()) {
    try {
      workers_.emplace_back([this] { work(); });
    } catch (const std::system_error& cause) {
      if (workers_.empty()) fail(ErrorCode::OutOfMemory, "no thread can be started for pipelines: {}", cause.what());
    }
  }
  Pipeline pipeline = waiting_.emplace_back(Job{program}).result.get_future();
  entries_.emplace(program, Entry{pipeline, ++clock_});
  status_.peak_waiting = std::max(status_.peak_waiting, std::ssize(waiting_));
  ++counters.counts[Counters::Compilations];
  changed_.notify_all();
  return pipeline;
}

void Pipelines::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || !waiting_.empty(); });
    if (closing_) return;
    Job job = std::move(waiting_.front());
    waiting_.pop_front();
    status_.peak_busy_workers = std::max(status_.peak_busy_workers, ++busy_);
    changed_.notify_all();
    lock.unlock();
    try {
      auto pipeline = compile(job.program);
      lock.lock();
      unsaved_ = true;
      job.result.set_value(std::move(pipeline));
    } catch (...) {
      if (!lock.owns_lock()) lock.lock();
      entries_.erase(job.program);
      job.result.set_exception(std::current_exception());
    }
    --busy_;
    evict();
  }
}

// Those that are pending stay, so that an equal request finds them.
void Pipelines::evict() {
  const auto recency = [](const auto& entry) {
    const bool is_made = entry.second.pipeline.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    return is_made ? entry.second.used : UINT64_MAX;
  };
  while (entries_.size() > capacity_ + busy_ + waiting_.size()) {
    entries_.erase(std::min_element(entries_.begin(), entries_.end(),
                                    [&](const auto& a, const auto& b) { return recency(a) < recency(b); }));
  }
}

std::unique_ptr<Owned<VkPipeline>> Pipelines::compile(const Program& program) const {
  const std::span<const uint32_t> built = shader_code(program.shader);
  std::vector<uint32_t> code(built.begin(), built.end());
  if (gpu_.features.keeps_infinities) keep_infinities(code);
  const VkPipelineShaderStageCreateFlags flags =
      program.shader.starts_with("cooperative_") ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT : 0;
  Owned<VkShaderModule> module(gpu_, gpu_.vk.DestroyShaderModule);
  module.create(gpu_.vk.CreateShaderModule,
                VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = code.size() * sizeof(uint32_t),
                                         .pCode = code.data()},
                "vkCreateShaderModule");
  std::vector<VkSpecializationMapEntry> map;
  for (uint32_t i = 0; i < program.constants.size(); ++i) map.push_back({i, i * 4, 4});
  const VkSpecializationInfo constants{static_cast<uint32_t>(map.size()), map.data(), map.size() * 4,
                                       program.constants.data()};
  const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                         .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                   .flags = flags,
                                                   .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                   .module = module.get(),
                                                   .pName = "main",
                                                   .pSpecializationInfo = map.empty() ? nullptr : &constants},
                                         .layout = layout_.get()};
  auto pipeline = std::make_unique<Owned<VkPipeline>>(gpu_, gpu_.vk.DestroyPipeline);
  const auto create = [&](VkDevice device, const auto* one, const VkAllocationCallbacks* allocator, VkPipeline* made) {
    return gpu_.vk.CreateComputePipelines(device, driver_cache_.get(), 1, one, allocator, made);
  };
  pipeline->create(create, info, "vkCreateComputePipelines");
  return pipeline;
}

Pipelines::Status Pipelines::status() const {
  const std::lock_guard lock(mutex_);
  Status status = status_;
  status.cached = std::ssize(entries_);
  return status;
}

}  // namespace whimbrel::vulkan
