#include "providers/vulkan/device/recording.h"

#include <algorithm>

namespace whimbrel::vulkan {
namespace {

constexpr VkPipelineStageFlags kStages = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

}  // namespace

Recording::Recording(const Gpu& gpu, const Pipelines& pipelines, std::vector<Command> commands)
    : gpu_(gpu),
      pipelines_(pipelines),
      commands_(std::move(commands)),
      descriptors_(gpu, gpu.vk.DestroyDescriptorPool),
      timestamps_(gpu, gpu.vk.DestroyQueryPool),
      command_pool_(gpu, gpu.vk.DestroyCommandPool) {
  const auto count = static_cast<uint32_t>(commands_.size());
  command_pool_.create(gpu.vk.CreateCommandPool,
                       VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                               .queueFamilyIndex = gpu.queue_family},
                       "vkCreateCommandPool");
  const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = command_pool_.get(),
                                        .commandBufferCount = 1};
  gpu.check(gpu.vk.AllocateCommandBuffers(gpu.device, &one, &buffer_), "vkAllocateCommandBuffers");
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count * kMostBindings};
  descriptors_.create(gpu.vk.CreateDescriptorPool,
                      VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                 .maxSets = count,
                                                 .poolSizeCount = 1,
                                                 .pPoolSizes = &size},
                      "vkCreateDescriptorPool");
  if (gpu.timestamp_bits > 0) {
    timestamps_.create(gpu.vk.CreateQueryPool,
                       VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                             .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                             .queryCount = count + 1},
                       "vkCreateQueryPool");
  }
  record();
}

void Recording::record() {
  const Functions& vk = gpu_.vk;
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  gpu_.check(vk.BeginCommandBuffer(buffer_, &begin), "vkBeginCommandBuffer");
  const bool timed = gpu_.timestamp_bits > 0;
  if (timed) vk.CmdResetQueryPool(buffer_, timestamps_.get(), 0, commands_.size() + 1);
  uint32_t query = 0;
  const auto mark_time = [&] {
    if (timed) vk.CmdWriteTimestamp(buffer_, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_.get(), query++);
  };
  mark_time();
  for (const Command& command : commands_) {
    add_barrier(kStages, kReads | kWrites);
    const Range& target = command.buffers[0];
    if (command.kind == Command::Kind::Dispatch) {
      record_dispatch(command);
    } else if (command.kind == Command::Kind::Fill) {
      vk.CmdFillBuffer(buffer_, target.buffer, target.offset, target.bytes, command.push[0]);
    } else {
      const VkBufferCopy region{command.buffers[1].offset, target.offset, target.bytes};
      vk.CmdCopyBuffer(buffer_, command.buffers[1].buffer, target.buffer, 1, &region);
    }
    mark_time();
  }
  add_barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  gpu_.check(vk.EndCommandBuffer(buffer_), "vkEndCommandBuffer");
}

void Recording::add_barrier(VkPipelineStageFlags next_stages, VkAccessFlags next_access) {
  const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, next_access};
  gpu_.vk.CmdPipelineBarrier(buffer_, kStages, next_stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void Recording::record_dispatch(const Command& command) {
  const Functions& vk = gpu_.vk;
  const VkDescriptorSetLayout layout = pipelines_.set_layout();
  const VkDescriptorSetAllocateInfo one{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = descriptors_.get(),
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &layout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  gpu_.check(vk.AllocateDescriptorSets(gpu_.device, &one, &set), "vkAllocateDescriptorSets");
  std::array<VkWriteDescriptorSet, kMostBindings> writes{};
  std::array<VkDescriptorBufferInfo, kMostBindings> ranges{};
  for (uint32_t i = 0; i < kMostBindings; ++i) {
    ranges[i] = {command.buffers[i].buffer, command.buffers[i].offset, command.buffers[i].bytes};
    writes[i] = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                 .dstSet = set,
                 .dstBinding = i,
                 .descriptorCount = 1,
                 .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                 .pBufferInfo = &ranges[i]};
  }
  vk.UpdateDescriptorSets(gpu_.device, kMostBindings, writes.data(), 0, nullptr);
  vk.CmdBindPipeline(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, command.pipeline.get()->get());
  vk.CmdBindDescriptorSets(buffer_, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines_.layout(), 0, 1, &set, 0, nullptr);
  vk.CmdPushConstants(buffer_, pipelines_.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(command.push),
                      command.push.data());
  vk.CmdDispatch(buffer_, command.groups, 1, 1);
}

void Recording::read_timestamps(Counters& counters) const {
  const Stopwatch watch(counters, Counters::Waiting);  // Some drivers first let the next batch finish too.
  std::vector<uint64_t> ticks(commands_.size() + 1);
  gpu_.check(
      gpu_.vk.GetQueryPoolResults(gpu_.device, timestamps_.get(), 0, ticks.size(), ticks.size() * sizeof(uint64_t),
                                  ticks.data(), sizeof(uint64_t), VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
      "vkGetQueryPoolResults");
  const uint64_t valid = UINT64_MAX >> (64 - gpu_.timestamp_bits);
  for (size_t i = 0; i < commands_.size(); ++i) {
    if (commands_[i].kind != Command::Kind::Dispatch) continue;
    Counters::Kernel& kernel = counters.kernels[commands_[i].shader];
    ++kernel.dispatches;
    kernel.seconds +=
        static_cast<double>((ticks[i + 1] - ticks[i]) & valid) * gpu_.properties.limits.timestampPeriod / 1e9;
  }
}

std::unique_ptr<Recording> RecordingCache::take(const std::vector<Command>& commands) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(idle_, [&](const auto& recording) { return recording->commands() == commands; });
  if (found == idle_.end()) return nullptr;
  std::unique_ptr<Recording> recording = std::move(*found);
  idle_.erase(found);
  return recording;
}

void RecordingCache::give_back(std::unique_ptr<Recording> recording) {
  const std::lock_guard lock(mutex_);
  idle_.push_front(std::move(recording));
  if (idle_.size() > kCapacity) idle_.pop_back();
}

}  // namespace whimbrel::vulkan
