#include "providers/vulkan/device/batch.h"

#include <cstring>

namespace whimbrel::vulkan {
namespace {

constexpr std::chrono::nanoseconds kPollInterval = std::chrono::milliseconds(10);
constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

}  // namespace

void await(const Pipeline& pipeline, const Compute& compute, Counters& counters) {
  const Stopwatch watch(counters, Counters::Compiling);
  while (pipeline.wait_for(kPollInterval) != std::future_status::ready) compute.check_stop();
  pipeline.get();
}

Batch::Batch(const Gpu& gpu, const Pipelines& pipelines)
    : gpu_(gpu),
      pipelines_(pipelines),
      command_pool_(gpu, gpu.vk.DestroyCommandPool),
      descriptors_(gpu, gpu.vk.DestroyDescriptorPool),
      timestamps_(gpu, gpu.vk.DestroyQueryPool),
      fence_(gpu, gpu.vk.DestroyFence) {
  command_pool_.create(gpu.vk.CreateCommandPool,
                       VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                               .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                               .queueFamilyIndex = gpu.queue_family},
                       "vkCreateCommandPool");
  const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = command_pool_.get(),
                                        .commandBufferCount = 1};
  gpu.check(gpu.vk.AllocateCommandBuffers(gpu.device, &one, &buffer_), "vkAllocateCommandBuffers");
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, kMostCommands * kMostBindings};
  descriptors_.create(gpu.vk.CreateDescriptorPool,
                      VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                 .maxSets = kMostCommands,
                                                 .poolSizeCount = 1,
                                                 .pPoolSizes = &size},
                      "vkCreateDescriptorPool");
  fence_.create(gpu.vk.CreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "vkCreateFence");
  if (gpu.timestamp_bits == 0) return;
  timestamps_.create(gpu.vk.CreateQueryPool,
                     VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                           .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                           .queryCount = kMostCommands + 1},
                     "vkCreateQueryPool");
}

void Batch::submit(const Compute& compute, Counters& counters) {
  for (const Command& command : commands) {
    if (command.pipeline.valid()) await(command.pipeline, compute, counters);
  }
  {
    const Stopwatch watch(counters, Counters::Recording);
    record();
  }
  const Stopwatch watch(counters, Counters::Submitting);
  gpu_.check(gpu_.vk.ResetFences(gpu_.device, 1, &fence_.get()), "vkResetFences");
  gpu_.submit(buffer_, fence_.get());
  in_flight_ = true;
  ++counters.counts[Counters::Submissions];
}

void Batch::record() {
  const Functions& vk = gpu_.vk;
  gpu_.check(vk.ResetCommandPool(gpu_.device, command_pool_.get(), 0), "vkResetCommandPool");
  gpu_.check(vk.ResetDescriptorPool(gpu_.device, descriptors_.get(), 0), "vkResetDescriptorPool");
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                       .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  gpu_.check(vk.BeginCommandBuffer(buffer_, &begin), "vkBeginCommandBuffer");
  const bool timed = gpu_.timestamp_bits > 0;
  if (timed) vk.CmdResetQueryPool(buffer_, timestamps_.get(), 0, commands.size() + 1);
  uint32_t query = 0;
  const auto mark_time = [&] {
    if (timed) vk.CmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_.get(), query++);
  };
  mark_time();
  for (const Command& command : commands) {
    add_barrier(kStages, kReads | kWrites);
    const VkDescriptorBufferInfo& target = command.buffers[0];
    if (command.kind == Command::Kind::Dispatch) {
      record_dispatch(command);
    } else if (command.kind == Command::Kind::Fill) {
      vk.CmdFillBuffer(buffer_, target.buffer, target.offset, target.range, command.push[0]);
    } else {
      const VkBufferCopy region{command.buffers[1].offset, target.offset, target.range};
      vk.CmdCopyBuffer(buffer_, command.buffers[1].buffer, target.buffer, 1, &region);
    }
    mark_time();
  }
  add_barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  gpu_.check(vk.EndCommandBuffer(buffer_), "vkEndCommandBuffer");
}

void Batch::add_barrier(VkPipelineStageFlags next_stages, VkAccessFlags next_access) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, next_access};
  gpu_.vk.CmdPipelineBarrier(buffer_, kStages, next_stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void Batch::record_dispatch(const Command& command) {
  const Functions& vk = gpu_.vk;
  const VkDescriptorSetLayout layout = pipelines_.set_layout();
  const VkDescriptorSetAllocateInfo one{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = descriptors_.get(),
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  gpu_.check(vk.AllocateDescriptorSets(gpu_.device, &one, &set), "vkAllocateDescriptorSets");
  std::array<VkWriteDescriptorSet, kMostBindings> writes{};
  for (uint32_t i = 0; i < kMostBindings; ++i) {
    writes[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                 .dstSet = set,
                 .dstBinding = i,
                 .descriptorCount = 1,
                 .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                 .pBufferInfo = &command.buffers[i]};
  }
  vk.UpdateDescriptorSets(gpu_.device, kMostBindings, writes.data(), 0, nullptr);
  vk.CmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, command.pipeline.get()->get());
  vk.CmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0, 1, &set, 0, nullptr);
  vk.CmdPushConstants(buffer_, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(command.push),
                      command.push.data());
  vk.CmdDispatch(buffer_, command.groups, 1, 1);
}

void Batch::complete(const Compute& compute, Counters& counters) {
  if (!in_flight_) return;
  for (const Stopwatch watch(counters, Counters::Waiting);; compute.check_stop()) {
    const VkResult result = gpu_.vk.WaitForFences(gpu_.device, 1, &fence_.get(), VK_TRUE, kPollInterval.count());
    gpu_.check(result, "vkWaitForFences");
    if (result == VK_SUCCESS) break;
  }
  in_flight_ = false;
  if (gpu_.timestamp_bits > 0) read_timestamps(counters);
  const Stopwatch watch(counters, Counters::ReadingBack);
  for (const Read& read : reads) std::memcpy(read.target.data(), staging->mapped + read.offset, read.target.size());
}

void Batch::read_timestamps(Counters& counters) {
  const Stopwatch watch(counters, Counters::Waiting);  // Some drivers first let the next batch finish too.
  std::vector<uint64_t> ticks(commands.size() + 1);
  gpu_.check(
      gpu_.vk.GetQueryPoolResults(gpu_.device, timestamps_.get(), 0, ticks.size(), ticks.size() * sizeof(uint64_t),
                                  ticks.data(), sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
      "vkGetQueryPoolResults");
  const uint64_t valid = UINT64_MAX >> (64 - gpu_.timestamp_bits);
  for (size_t i = 0; i < commands.size(); ++i) {
    if (commands[i].kind != Command::Kind::Dispatch) continue;
    Counters::Kernel& kernel = counters.kernels[commands[i].shader];
    ++kernel.dispatches;
    kernel.seconds +=
        static_cast<double>((ticks[i + 1] - ticks[i]) & valid) * gpu_.properties.limits.timestampPeriod / 1e9;
  }
}

void Batch::clear() noexcept {
  // A device that cannot even be waited for is as good as lost.
  if (in_flight_ && gpu_.vk.WaitForFences(gpu_.device, 1, &fence_.get(), VK_TRUE, UINT64_MAX) != VK_SUCCESS)
    gpu_.lost = true;
  in_flight_ = false;
  commands.clear();
  reads.clear();
  staging.reset();
  staged_bytes = 0;
  work = 0;
}

}  // namespace whimbrel::vulkan
