#include "providers/vulkan/device/memory.h"

#include <algorithm>
#include <optional>

#include "base/fail.h"
#include "base/memory/buffer.h"

namespace whimbrel::vulkan {
namespace {

constexpr uint64_t kLargestUsualBlock = uint64_t{16} << 20;
constexpr uint64_t kPage = 4096;

// The types are listed best first, so this is the best that has the flags.
std::optional<uint32_t> find_memory_type(const Gpu& gpu, uint32_t allowed, VkMemoryPropertyFlags flags) {
  for (uint32_t i = 0; i < gpu.memory.memoryTypeCount; ++i) {
    if ((allowed >> i & 1) != 0 && (gpu.memory.memoryTypes[i].propertyFlags & flags) == flags) return i;
  }
  return std::nullopt;
}

uint32_t memory_type(const Gpu& gpu, uint32_t allowed, bool staging) {
  const VkMemoryPropertyFlags needed =
      staging ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
  const VkMemoryPropertyFlags wanted =
      staging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (const VkMemoryPropertyFlags flags : {needed | wanted, needed}) {
    if (const auto type = find_memory_type(gpu, allowed, flags)) return *type;
  }
  fail(ErrorCode::DeviceError, "{} has no memory that the host can map", gpu.properties.deviceName);
}

}  // namespace

Block::Block(const Gpu& gpu, uint64_t size, BlockUse purpose)
    : number(++gpu.blocks_made),
      use(purpose),
      bytes(size),
      memory(gpu, gpu.vk.FreeMemory),
      buffer(gpu, gpu.vk.DestroyBuffer) {
  const bool staging = use != BlockUse::Tensors;
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (!staging) usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  buffer.create(gpu.vk.CreateBuffer,
                VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size, .usage = usage},
                "vkCreateBuffer");
  VkMemoryRequirements needs{};
  gpu.vk.GetBufferMemoryRequirements(gpu.device, buffer.get(), &needs);
  memory.create(gpu.vk.AllocateMemory,
                VkMemoryAllocateInfo{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                     .allocationSize = needs.size,
                                     .memoryTypeIndex = memory_type(gpu, needs.memoryTypeBits, staging)},
                "vkAllocateMemory");
  gpu.check(gpu.vk.BindBufferMemory(gpu.device, buffer.get(), memory.get(), 0), "vkBindBufferMemory");
  if (!staging) return;
  void* address = nullptr;
  gpu.check(gpu.vk.MapMemory(gpu.device, memory.get(), 0, VK_WHOLE_SIZE, 0, &address), "vkMapMemory");
  mapped = static_cast<std::byte*>(address);
}

BlockPool::BlockPool(const Gpu& gpu, uint64_t budget)
    : gpu_(gpu), budget_(budget), usual_bytes_(std::clamp(budget / 16 / kPage * kPage, kPage, kLargestUsualBlock)) {}

std::shared_ptr<Block> BlockPool::take(uint64_t bytes, BlockUse use, Counters& counters) {
  bytes = std::max(align_up(bytes, kPage), usual_bytes_);
  const std::lock_guard lock(mutex_);
  auto best = idle_.end();
  for (auto block = idle_.begin(); block != idle_.end(); ++block) {
    const bool fits = (*block)->use == use && (*block)->bytes >= bytes && (*block)->bytes <= 2 * bytes;
    if (fits && (best == idle_.end() ||
                 std::pair((*block)->bytes, (*block)->number) < std::pair((*best)->bytes, (*best)->number)))
      best = block;
  }
  std::unique_ptr<Block> block;
  if (best != idle_.end()) {
    block = std::move(*best);
    idle_.erase(best);
    ++counters.counts[Counters::Reuses];
  } else {
    while (held_ + bytes > budget_ && !idle_.empty()) free_oldest();
    if (held_ + bytes > budget_) return nullptr;
    try {
      block = std::make_unique<Block>(gpu_, bytes, use);
    } catch (const Error&) {
      while (!idle_.empty()) free_oldest();  // Which gives the next run a better chance.
      throw;
    }
    held_ += bytes;
    ++counters.counts[Counters::Allocations];
  }
  return {block.release(), [this](Block* returned) {
            const std::lock_guard returning(mutex_);
            idle_.emplace_back(returned);
          }};
}

void BlockPool::free_oldest() {
  held_ -= idle_.front()->bytes;
  idle_.pop_front();
}

void BlockPool::free_idle() {
  const std::lock_guard lock(mutex_);
  while (!idle_.empty()) free_oldest();
}

std::shared_ptr<const Range> Heap::allocate(uint64_t bytes, Counters& counters) {
  bytes = align_up(std::max<uint64_t>(bytes, 1), alignment_);
  const std::lock_guard lock(mutex_);
  for (Area& area : areas_) {
    for (const auto& [offset, length] : area.gaps) {
      if (length < bytes) continue;
      ++counters.counts[Counters::Reuses];
      return carve(area, offset, bytes);
    }
  }
  const std::shared_ptr<Block> block = pool_.take(bytes, BlockUse::Tensors, counters);
  return block ? carve(areas_.emplace_back(Area{block, {{0, block->bytes}}}), 0, bytes) : nullptr;
}

std::shared_ptr<const Range> Heap::carve(Area& area, uint64_t gap_offset, uint64_t bytes) {
  const uint64_t rest = area.gaps.extract(gap_offset).mapped() - bytes;
  if (rest > 0) area.gaps.emplace(gap_offset + bytes, rest);
  return {new Range{area.block->buffer.get(), area.block->number, gap_offset, bytes},
          [this, &area](const Range* range) {
            release(area, range->offset, range->bytes);
            delete range;
          }};
}

void Heap::release(Area& area, uint64_t offset, uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const auto after = area.gaps.extract(offset + bytes)) bytes += after.mapped();
  const auto gap = area.gaps.emplace(offset, bytes).first;
  if (gap == area.gaps.begin() || std::prev(gap)->first + std::prev(gap)->second != offset) return;
  std::prev(gap)->second += bytes;
  area.gaps.erase(gap);
}

void Heap::shrink() {
  const std::lock_guard lock(mutex_);
  areas_.remove_if(
      [](const Area& area) { return !area.gaps.empty() && area.gaps.begin()->second == area.block->bytes; });
}

std::shared_ptr<const Range> WeightCache::find(const std::shared_ptr<const Weight>& weight) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(weight);
  if (entry == entries_.end()) return nullptr;
  entry->second.used = now();
  return entry->second.range;
}

std::shared_ptr<const Range> WeightCache::reserve(uint64_t bytes, uint64_t since, Counters& counters) {
  if (bytes > pool_.budget()) return nullptr;
  const auto recency = [](const auto& entry) { return entry.first.expired() ? 0 : entry.second.used; };
  const std::lock_guard lock(mutex_);
  while (true) {
    if (auto range = heap_.allocate(bytes, counters)) return range;
    const auto oldest = std::min_element(entries_.begin(), entries_.end(),
                                         [&](const auto& a, const auto& b) { return recency(a) < recency(b); });
    if (oldest == entries_.end() || recency(*oldest) >= since) return nullptr;
    entries_.erase(oldest);
    heap_.shrink();
  }
}

void WeightCache::publish(const std::shared_ptr<const Weight>& weight, std::shared_ptr<const Range> range) {
  const std::lock_guard lock(mutex_);
  entries_.try_emplace(weight, Entry{std::move(range), now()});
}

void WeightCache::sweep() {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.first.expired(); });
  heap_.shrink();
  pool_.free_idle();
}

}  // namespace whimbrel::vulkan
