#include "providers/vulkan/device/batch.h"

namespace whimbrel::vulkan {
namespace {

constexpr std::chrono::nanoseconds kPollInterval = std::chrono::milliseconds(10);

}  // namespace

void await(const Pipeline& pipeline, const Compute& compute, Counters& counters) {
  const Stopwatch watch(counters, Counters::Compiling);
  while (pipeline.wait_for(kPollInterval) != std::future_status::ready) compute.check_stop();
  pipeline.get();
}

Batch::Batch(const Gpu& gpu, RecordingCache& cache) : gpu_(gpu), cache_(cache), fence_(gpu, gpu.vk.DestroyFence) {
  fence_.create(gpu.vk.CreateFence, VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "vkCreateFence");
}

void Batch::add(std::unique_ptr<Recording> recording, int64_t arithmetic) {
  recordings_.push_back(std::move(recording));
  work_ += arithmetic;
}

void Batch::add_uploads(std::unique_ptr<Recording> recording, std::shared_ptr<Block> staging) {
  uploads_.emplace_back(std::move(recording), std::move(staging));
}

void Batch::submit(Counters& counters) {
  const Stopwatch watch(counters, Counters::Submitting);
  std::vector<VkCommandBuffer> buffers;
  for (const auto& upload : uploads_) buffers.push_back(upload.first->buffer());
  for (const auto& recording : recordings_) buffers.push_back(recording->buffer());
  gpu_.check(gpu_.vk.ResetFences(gpu_.device, 1, &fence_.get()), "vkResetFences");
  gpu_.submit(buffers, fence_.get());
  in_flight_ = true;
  ++counters.counts[Counters::Submissions];
}

void Batch::complete(const Compute& compute, Counters& counters) {
  if (!in_flight_) return;
  for (const Stopwatch watch(counters, Counters::Waiting);; compute.check_stop()) {
    const VkResult result = gpu_.vk.WaitForFences(gpu_.device, 1, &fence_.get(), VK_TRUE, kPollInterval.count());
    gpu_.check(result, "vkWaitForFences");
    if (result == VK_SUCCESS) break;
  }
  in_flight_ = false;
  if (gpu_.timestamp_bits == 0) return;
  for (const auto& recording : recordings_) recording->read_timestamps(counters);
}

void Batch::clear() noexcept {
  // A device that cannot even be waited for is as good as lost.
  if (in_flight_ && gpu_.vk.WaitForFences(gpu_.device, 1, &fence_.get(), VK_TRUE, UINT64_MAX) != VK_SUCCESS)
    gpu_.lost = true;
  in_flight_ = false;
  for (auto& recording : recordings_) cache_.give_back(std::move(recording));
  recordings_.clear();
  uploads_.clear();
  work_ = 0;
}

}  // namespace whimbrel::vulkan
