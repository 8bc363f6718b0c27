#include "providers/vulkan/device/queue.h"

#include <algorithm>

#include "base/memory/buffer.h"

namespace whimbrel::vulkan {
namespace {

constexpr size_t kMostStagingBlocks = 16;

// A submission takes well under a second, which keeps cancellation prompt and the driver's watchdog quiet.
int64_t work_of_recording(DeviceKind kind) { return int64_t{1} << (kind == DeviceKind::Software ? 29 : 34); }

// Software has no watchdog, but is so slow that a long submission would hold up a cancellation.
int64_t work_of_replay(DeviceKind kind, bool may_be_cancelled) {
  if (kind == DeviceKind::Software) return may_be_cancelled ? work_of_recording(kind) : int64_t{1} << 35;
  return int64_t{1} << (kind == DeviceKind::Discrete ? 39 : 36);
}

}  // namespace

CommandQueue::CommandQueue(Resources& resources, const Compute& compute, Counters& counters, bool may_be_cancelled)
    : resources_(resources),
      compute_(compute),
      counters_(counters),
      most_work_(work_of_recording(resources.gpu->features.kind)),
      most_replayed_work_(work_of_replay(resources.gpu->features.kind, may_be_cancelled)) {}

CommandQueue::~CommandQueue() {
  for (std::unique_ptr<Batch>* batch : {&submitted_, &open_}) {
    if (!*batch) continue;
    (*batch)->clear();
    resources_.give_back(std::move(*batch));
  }
}

void CommandQueue::add(const Command& command, int64_t work) {
  if (commands_.size() == Recording::kMostCommands || work_ + work > most_work_) close_commands();
  commands_.push_back(command);
  work_ += work;
}

CommandQueue::Staged CommandQueue::carve(const Block& block, uint64_t& used, uint64_t bytes) {
  const Range range{block.buffer.get(), block.number, used, std::min(bytes, block.bytes - used)};
  used += align_up(range.bytes);
  return {range, {block.mapped + range.offset, range.bytes}};
}

// Up to so many bytes.
CommandQueue::Staged CommandQueue::stage(uint64_t bytes, TakeBlock take) {
  if (staging_.empty() || staged_bytes_ == staging_.back()->bytes) {
    if (staging_.size() == kMostStagingBlocks) drain();
    std::shared_ptr<Block> block = take(BlockUse::Staging);
    staging_.push_back(std::move(block));
    staged_bytes_ = 0;
  }
  return carve(*staging_.back(), staged_bytes_, bytes);
}

void CommandQueue::send(std::span<const std::byte> source, const Range& target, TakeBlock take) {
  for (uint64_t sent = 0; sent < source.size();) {
    const Staged part = stage(source.size() - sent, take);
    add({Command::Kind::Copy, {target.part(sent, part.range.bytes), part.range}});
    const Stopwatch watch(counters_, Counters::Recording);
    std::ranges::copy(source.subspan(sent, part.range.bytes), part.bytes.begin());
    sent += part.range.bytes;
  }
}

void CommandQueue::send_weight(std::span<const std::byte> source, const Range& target, TakeBlock take) {
  for (uint64_t sent = 0; sent < source.size();) {
    if (upload_staging_ && (uploaded_bytes_ == upload_staging_->bytes || uploads_.size() == Recording::kMostCommands)) {
      close_uploads();
      submit();
    }
    if (!upload_staging_) upload_staging_ = take(BlockUse::StagingWeights);
    const Staged part = carve(*upload_staging_, uploaded_bytes_, source.size() - sent);
    uploads_.push_back({Command::Kind::Copy, {target.part(sent, part.range.bytes), part.range}});
    const Stopwatch watch(counters_, Counters::Recording);
    std::ranges::copy(source.subspan(sent, part.range.bytes), part.bytes.begin());
    sent += part.range.bytes;
  }
}

void CommandQueue::receive(const Range& source, std::span<std::byte> target, TakeBlock take) {
  for (uint64_t asked = 0; asked < target.size();) {
    const Staged part = stage(target.size() - asked, take);
    add({Command::Kind::Copy, {part.range, source.part(asked, part.range.bytes)}});
    reads_.emplace_back(part.bytes, target.data() + asked);
    asked += part.range.bytes;
  }
}

Batch& CommandQueue::open_batch() {
  if (!open_) open_ = resources_.take_batch();
  return *open_;
}

void CommandQueue::close_uploads() {
  if (uploads_.empty()) return;
  const Stopwatch watch(counters_, Counters::Recording);
  open_batch().add_uploads(
      std::make_unique<Recording>(*resources_.gpu, resources_.pipelines, std::exchange(uploads_, {})),
      std::exchange(upload_staging_, nullptr));
  uploaded_bytes_ = 0;
}

void CommandQueue::close_commands() {
  close_uploads();
  if (commands_.empty()) return;
  for (const Command& command : commands_) {
    if (command.pipeline.valid()) await(command.pipeline, compute_, counters_);
  }
  if (open_batch().work() + work_ > most_replayed_work_) submit();
  std::unique_ptr<Recording> recording = resources_.recordings.take(commands_);
  const bool is_replay = recording != nullptr;
  if (is_replay) {
    ++counters_.counts[Counters::Replays];
  } else {
    const Stopwatch watch(counters_, Counters::Recording);
    recording = std::make_unique<Recording>(*resources_.gpu, resources_.pipelines, commands_);
  }
  commands_.clear();
  open_batch().add(std::move(recording), std::exchange(work_, 0));
  if (!is_replay) submit();
}

void CommandQueue::submit() {
  if (!open_ || open_->is_empty()) return;
  compute_.check_stop();
  open_->submit(counters_);
  std::swap(open_, submitted_);
  complete(open_);
}

void CommandQueue::complete(const std::unique_ptr<Batch>& batch) {
  if (!batch) return;
  batch->complete(compute_, counters_);
  batch->clear();
}

void CommandQueue::drain() {
  close_commands();
  submit();
  complete(submitted_);
  const Stopwatch watch(counters_, Counters::ReadingBack);
  for (const auto& [source, target] : std::exchange(reads_, {})) std::ranges::copy(source, target);
  staging_.clear();
}

}  // namespace whimbrel::vulkan
